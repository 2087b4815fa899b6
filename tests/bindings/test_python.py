"""The wheel."""

import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pandas
import pytest

import toolkit
from conftest import REPOSITORY, ROWS, TEXTS, assert_same, printed

WHEEL = max(REPOSITORY.glob("dist/*.whl"), key=os.path.getmtime)


@pytest.mark.parametrize(
    "name", ["label", "label.onnx-int8", "spans", "record", "record.onnx-int8", "generator"]
)
def test_it_answers_as_the_command_does(bundles, name):
    model = toolkit.load(bundles[name])
    expected = printed(bundles[name], TEXTS)
    assert_same(model.predict(TEXTS), expected)
    assert_same(model.predict(TEXTS[0]), expected[0])


def test_top_and_ids_are_given_as_the_command_gives_them(bundles):
    rows = [{"id": "a7", "text": TEXTS[0]}]
    assert_same(
        toolkit.load(bundles["label"]).predict(rows, top=2), printed(bundles["label"], rows, "--top", 2)
    )


def test_a_pair_is_a_dict_of_its_columns(bundles):
    model = toolkit.load(bundles["pair"])
    assert model.columns == ["text", "note"]
    assert_same(model.predict(ROWS), printed(bundles["pair"], ROWS))
    with pytest.raises(toolkit.Error, match="text, note"):
        model.predict("one text")


def test_offsets_index_a_python_string(bundles):
    row = ROWS[0]
    spans = toolkit.load(bundles["spans"]).predict(row["text"])["spans"]
    assert {span["label"]: row["text"][span["start"] : span["end"]] for span in spans} == row["fields"]


def test_a_bad_row_among_several_loses_only_its_own_answer(bundles):
    model = toolkit.load(bundles["label"])
    bad, lone_surrogate, good = model.predict([b"bytes", "\ud800 late", TEXTS[0]])
    assert bad == {"error": "a bytes is no text"}
    assert "label" in lone_surrogate
    assert good == model.predict(TEXTS[0])


def test_pandas_gives_columns_and_records(bundles):
    model = toolkit.load(bundles["label"])
    table = pandas.DataFrame({"text": [*TEXTS[:3], None]})
    expected = model.predict([*TEXTS[:3], ""])
    assert model.predict(table["text"]) == expected
    assert model.predict(table.to_dict("records")) == expected
    with pytest.raises(toolkit.Error, match="one column"):
        model.predict(table)


def test_a_changed_file_is_refused(damaged, tmp_path):
    with pytest.raises(toolkit.Error, match="model-q8_0.gguf"):
        toolkit.load(damaged)
    with pytest.raises(toolkit.Error, match="a bundle's folder"):
        toolkit.load(tmp_path)


def test_a_pickle_needs_no_folder(bundles, tmp_path):
    copy = shutil.copytree(bundles["label"], tmp_path / "copy", copy_function=shutil.copyfile)
    model = toolkit.load(copy)
    pickled = pickle.dumps(model)
    copy.rename(tmp_path / "gone")
    assert pickle.loads(pickled).predict(TEXTS) == model.predict(TEXTS)


def test_threads_change_no_answer(bundles):
    model = toolkit.load(bundles["label"])
    expected = model.predict(TEXTS)
    assert toolkit.load(bundles["label"], threads=3).predict(TEXTS) == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.predict, TEXTS)) == expected


def test_other_threads_run_during_a_prediction(bundles):
    model = toolkit.load(bundles["spans"])
    usual = sys.getswitchinterval()
    # Python then switches threads only where the GIL is given up.
    sys.setswitchinterval(1000)
    try:
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(model.predict, "my rug from Oslo slow " * 4000)
            assert not answer.done()
    finally:
        sys.setswitchinterval(usual)
    assert answer.result()["spans"]


@pytest.mark.parametrize("name", ["label", "label.onnx-int8"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes_can_use_a_model_that_has_predicted(bundles, name, method):
    model = toolkit.load(bundles[name])
    expected = model.predict(TEXTS)
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map_async(model.predict, TEXTS).get(120) == expected


def test_a_forked_child_uses_its_parents_model(bundles):
    model = toolkit.load(bundles["label"], threads=2)
    expected = model.predict(TEXTS)
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(model.predict(TEXTS)), daemon=True)
    child.start()
    assert answers.get(timeout=120) == expected


def test_the_wheel_is_small_typed_and_needs_nothing(bundles, tmp_path):
    assert WHEEL.stat().st_size < 10e6
    assert "abi3" in WHEEL.name
    assert "toolkit/py.typed" in zipfile.ZipFile(WHEEL).namelist()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    python = tmp_path / "bin/python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-index", WHEEL], check=True
    )

    def predict(name):
        code = "import json, sys, toolkit; print(json.dumps(toolkit.load(sys.argv[1]).predict(sys.argv[2])))"
        command = [python, "-c", code, bundles[name], TEXTS[0]]
        return subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)

    assert json.loads(predict("label").stdout)["label"] == ROWS[0]["label"]
    assert "pip install onnxruntime" in predict("label.onnx-int8").stderr
