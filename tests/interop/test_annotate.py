"""`annotate` against a real llama-server, with a small chat model."""

import json
import os
import re
import subprocess

from conftest import BASE, BUILD, conda_package, example_rows, phase, toolkit, write_project
from test_stock_runtimes import free_port, served

ROWS = example_rows("test")[:12]
KEY = {"OPENAI_API_KEY": "a-key-for-this-test", "no_proxy": "127.0.0.1"}


def chat_model():
    """The base as it is, in GGUF."""
    folder = BUILD / "interop-chat"
    if not (folder / "recipes").exists():
        folder.mkdir(exist_ok=True)
        model = f"base = '{BASE}'\nvocabulary = 'full'\nexports = ['gguf-q8_0']\ntrain.epochs = 0"
        write_project(folder, "classify", ROWS, model)
    return phase(folder, "export")["export m.gguf-q8_0"] / "bundle/model-q8_0.gguf"


def llama_server(port):
    program = (
        os.environ.get("LLAMA_SERVER") or conda_package("llama-cpp", "llama.cpp=*=cpu*") / "bin/llama-server"
    )
    options = [
        "--port",
        str(port),
        "--api-key",
        KEY["OPENAI_API_KEY"],
        "--ctx-size",
        "4096",
        "--n-predict",
        "100",
    ]
    return served([program, "-m", chat_model(), "--chat-template", "chatml", *options], port, "/health")


def test_llama_server_labels_and_extracts_within_the_schema(tmp_path):
    labels = sorted({row["label"] for row in ROWS})
    (tmp_path / "raw.jsonl").write_text("".join(json.dumps({"text": row["text"]}) + "\n" for row in ROWS))
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/default.toml").write_text(
        f"tasks.intent = {{ kind = 'classify', labels = {json.dumps(labels)} }}\n"
        "tasks.details = { kind = 'extract', labels = { item = 'The product that was bought' } }\n"
    )
    port = free_port()
    arguments = ["annotate", "raw.jsonl", "--endpoint", f"http://127.0.0.1:{port}/v1", "--model", "small"]

    def annotate(task):
        command = [os.environ["TOOLKIT"], *arguments, "--task", task, "--concurrency", "2"]
        run = subprocess.run(
            command, cwd=tmp_path, env=os.environ | KEY, capture_output=True, text=True, check=False
        )
        print(run.stderr)
        return [json.loads(line) for line in run.stdout.splitlines()], run.stderr

    planned = json.loads(toolkit(tmp_path, *arguments, "--task", "intent", "--dry-run", "--json"))
    with llama_server(port):
        labelled, log = annotate("intent")
        extracted, _ = annotate("details")
    assert [row["text"] for row in labelled] == [row["text"] for row in ROWS]
    assert all(row["label"] in labels and row["model_labelled_by"] == "small" for row in labelled)
    spent = int(re.search(r"of (\d+) prompt", log)[1])
    print(f"prompt tokens: {planned['prompt_tokens']} estimated, {spent} spent")
    assert 0.7 < planned["prompt_tokens"] / spent < 1.3

    answered = [row for row in extracted if "error" not in row]
    assert len(extracted) == len(ROWS)
    assert answered
    for row in answered:
        values = row["fields"].get("item", [])
        assert all(value in row["text"] for value in ([values] if isinstance(values, str) else values))

    # The server is gone, and the cache has every reply.
    assert annotate("intent")[0] == labelled
