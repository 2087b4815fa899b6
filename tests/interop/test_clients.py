"""The server by the `openai` client, the signature by `openssl`, and the JSON Schemas by a validator."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import jsonschema
import openai
import pytest

from conftest import REPOSITORY, example_rows, toolkit

ROWS = example_rows("test")[:20]


@pytest.mark.parametrize("name", ["intent-2l.gguf-q8_0", "details-4l.onnx-int8", "label.onnx-int8"])
def test_the_openai_client_gets_what_predict_gives(staged, heads, name, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    bundle = (staged | heads)[name]
    ours = map(json.loads, toolkit(bundle, "predict", bundle, rows=ROWS).splitlines())
    command = [os.environ["TOOLKIT"], "serve", bundle, "--port", "0", "--token", "secret"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            client = openai.OpenAI(base_url=f"{address}/v1", api_key="secret")
            assert [model.id for model in client.models.list()] == [name]
            for row, answer in zip(ROWS, ours, strict=True):
                text = client.completions.create(model=name, prompt=row["text"]).choices[0].text
                if "label" in answer:
                    assert text == answer["label"]
                else:
                    assert json.loads(text) == answer["fields"]
                asked = {"model": name, "messages": [{"role": "user", "content": row["text"]}]}
                whole = client.chat.completions.create(**asked, stream=False)
                chunks = client.chat.completions.create(**asked, stream=True)
                streamed = "".join(chunk.choices[0].delta.content for chunk in chunks)
                assert streamed == whole.choices[0].message.content
                assert whole.choices[0].finish_reason == "stop"
                assert whole.usage.prompt_tokens > 0
            with pytest.raises(openai.AuthenticationError):
                client.with_options(api_key="other").models.list()
            with pytest.raises(openai.BadRequestError, match="top_p"):
                client.chat.completions.create(**asked, top_p=2)
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_manuals_openssl_check_passes_only_for_the_signed_bytes(staged, tmp_path):
    manual = (REPOSITORY / "docs/bundles.md").read_text()
    script = manual.split("```sh\n")[1].split("```")[0]
    subprocess.run(["cp", "-R", staged["intent-2l.onnx-int8"], tmp_path / "bundle"], check=True)
    env = os.environ | {"KEY": str(Path(os.environ["XDG_CONFIG_HOME"]) / "toolkit/signing.pub.pem")}

    def passes():
        return subprocess.run(["sh", "-ec", script], cwd=tmp_path / "bundle", env=env).returncode == 0

    assert passes()
    for file in (tmp_path / "bundle").rglob("*"):
        if not file.is_file():
            continue
        whole = file.read_bytes()
        file.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
        assert not passes(), file
        file.write_bytes(whole)


def test_evidence_and_recipes_meet_their_schemas(staged, heads):
    evidence = json.loads((REPOSITORY / "docs/evidence.schema.json").read_text())
    recipe = json.loads((REPOSITORY / "docs/recipe.schema.json").read_text())
    for bundle in (staged | heads).values():
        jsonschema.validate(json.loads((bundle / "evidence.json").read_text()), evidence)
    for file in REPOSITORY.glob("recipes/*.toml"):
        jsonschema.validate(tomllib.loads(file.read_text()), recipe)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"models": {"m": {"task": "t", "base": "b", "layer": 2}}}, recipe)
