"""The staged files in stock llama-server, Ollama, Python's onnxruntime and transformers.js."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from tokenizers import Tokenizer

from conftest import BUILD, REPOSITORY, conda_package, example_rows, toolkit

ROWS = example_rows("test")
TRANSFORMERS_JS = "@huggingface/transformers@4.3.2"


def our_answers(bundle):
    lines = map(json.loads, toolkit(bundle, "predict", bundle, rows=ROWS).splitlines())
    return [line["label"] if "label" in line else line["fields"] for line in lines]


def parsed(output):
    try:
        return json.loads(output)
    except ValueError:
        return output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def served(command, port, health, env=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(path, body=None):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}{path}", data, {"Content-Type": "application/json"}
        )
        return json.load(opener.open(request, timeout=60))

    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                try:
                    call(health)
                    break
                except OSError:
                    assert server.poll() is None, f"{command[0]} did not start"
                    time.sleep(0.1)
            yield call
        finally:
            server.terminate()


def llama_server(model, *options):
    program = (
        os.environ.get("LLAMA_SERVER") or conda_package("llama-cpp", "llama.cpp=*=cpu*") / "bin/llama-server"
    )
    port = free_port()
    return served([program, "-m", model, *options, "--port", str(port)], port, "/health")


def test_llama_server_answers_a_chat_message_with_the_right_label(staged):
    with llama_server(staged["intent-2l.gguf-q8_0"] / "model-q8_0.gguf") as call:
        messages = ([{"role": "user", "content": row["text"]}] for row in ROWS)
        responses = [call("/v1/chat/completions", {"messages": message}) for message in messages]
    labels = [response["choices"][0]["message"]["content"] for response in responses]
    right = sum(label == row["label"] for label, row in zip(labels, ROWS, strict=True))
    print(f"llama-server: {right} of {len(ROWS)} right")
    assert right / len(ROWS) >= 0.9


@pytest.mark.parametrize("name", ["intent-2l.gguf-q8_0", "details-4l.gguf-q8_0"])
def test_ollama_set_up_as_the_docs_say_writes_what_our_free_decoding_does(staged, tmp_path, name):
    programs = conda_package("ollama", "ollama=*=cpu*") / "bin"
    port = free_port()
    bundle = staged[name]
    env = os.environ | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_NO_CLOUD": "1",
    }
    lines = (REPOSITORY / "docs/deploying.md").read_text().split("**Ollama.**")[1].split("\n\n")[1]
    with served([programs / "ollama", "serve"], port, "/api/version", env) as call:
        script = lines.replace("/tmp/", f"{tmp_path}/")
        subprocess.run(["sh", "-ec", script], cwd=bundle, env=env, stdin=subprocess.DEVNULL, check=True)
        messages = ([{"role": "user", "content": row["text"]}] for row in ROWS)
        responses = [
            call("/api/chat", {"model": "intent", "messages": one, "stream": False}) for one in messages
        ]
    asked = [{"answer": {"text": row["text"], "way": {"prompt": 1, "decoding": "free"}}} for row in ROWS]
    ours = map(json.loads, toolkit(bundle, "worker", bundle, rows=asked).splitlines())
    same = sum(a["output"] == b["message"]["content"] for a, b in zip(ours, responses, strict=True))
    print(f"{name}: Ollama writes our output on {same} of {len(ROWS)} rows")
    assert same / len(ROWS) >= 0.95


def test_the_cards_grammar_holds_llama_server_to_known_fields(staged):
    bundle = staged["details-4l.gguf-q8_0"]
    grammar = (bundle / "README.md").read_text().split("```gbnf\n")[1].split("```")[0]
    with llama_server(bundle / "model-q8_0.gguf") as call:
        asked = ({"messages": [{"role": "user", "content": row["text"]}], "grammar": grammar} for row in ROWS)
        outputs = [call("/v1/chat/completions", body)["choices"][0]["message"]["content"] for body in asked]
    fields = [json.loads(output) for output in outputs]
    assert {name for one in fields for name in one} == {"order", "product", "city", "date"}
    right = sum(one == row["fields"] for one, row in zip(fields, ROWS, strict=True))
    assert right / len(ROWS) >= 0.7


@pytest.mark.parametrize("task", ["text-classification", "token-classification", "text-generation"])
def test_transformers_js_runs_the_bundle_as_it_is(staged, heads, task):
    home = BUILD / "transformers-js"
    if not (home / "node_modules").exists():
        subprocess.run(["npm", "install", "--ignore-scripts", "--prefix", home, TRANSFORMERS_JS], check=True)
    script = shutil.copy(Path(__file__).parent / "transformers.mjs", home)
    name = {"text-classification": "label", "token-classification": "spans"}.get(task, "intent-2l")
    bundle = (staged | heads)[f"{name}.onnx-int8"]
    texts = [row["text"] for row in ROWS]
    inputs = [[{"role": "user", "content": text}] for text in texts] if task == "text-generation" else texts
    output = subprocess.run(
        ["node", script, task, bundle],
        input=json.dumps(inputs),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    same = 0
    for ours, theirs in zip(our_answers(bundle), json.loads(output), strict=True):
        if task == "token-classification":
            fields = {token["entity"][2:] for token in theirs if not token["word"].startswith("##")}
            same += set(ours) == fields
        else:
            same += ours == (theirs[0].get("label") or theirs[0]["generated_text"][-1]["content"])
    print(f"{task}: transformers.js gives our answer on {same} of {len(ROWS)} rows")
    assert same / len(ROWS) >= 0.95


def generate(session, ids, eos, limit):
    """Plain greedy decoding with the cache."""
    names = [port.name for port in session.get_outputs()]
    past = {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in session.get_inputs()
        if port.name.startswith("past_key_values")
    }
    output = []
    seen = 0
    while len(output) < limit:
        positions = np.arange(seen, seen + len(ids))[None]
        seen += len(ids)
        inputs = {
            "input_ids": [ids],
            "attention_mask": np.ones((1, seen), np.int64),
            "position_ids": positions,
        }
        results = dict(zip(names, session.run(None, inputs | past), strict=True))
        past = {name: results[name.replace("past_key_values", "present")] for name in past}
        ids = [int(results["logits"][0, -1].argmax())]
        if ids == [eos]:
            break
        output += ids
    return output


@pytest.mark.parametrize("name", ["intent-2l.onnx-int8", "details-4l.onnx-int8"])
def test_python_onnxruntime_gives_our_answers(staged, name):
    """Python must write just what our free decoding does, and mostly what `predict` does."""
    bundle = staged[name]
    manifest = json.loads((bundle / "manifest.json").read_text())
    onnx.checker.check_model(bundle / manifest["model_file"], full_check=True)
    session = onnxruntime.InferenceSession(bundle / manifest["model_file"])
    tokenizer = Tokenizer.from_file(str(bundle / "tokenizer.json"))
    asked = [{"answer": {"text": row["text"], "way": {"prompt": 0, "decoding": "free"}}} for row in ROWS]
    predictions = map(json.loads, toolkit(bundle, "worker", bundle, rows=asked).splitlines())
    same = 0
    for row, ours, free in zip(ROWS, our_answers(bundle), predictions, strict=True):
        ids = tokenizer.encode(manifest["prompts"][0]["template"].replace("{text}", row["text"])).ids
        output = generate(session, ids, tokenizer.token_to_id("<|im_end|>"), manifest["max_answer"])
        theirs = tokenizer.decode(output, skip_special_tokens=False)
        same += parsed(theirs) == ours
        if free.get("error"):
            assert theirs.startswith(free["output"]), row
        else:
            assert theirs == free["output"], row
    print(f"{name}: onnxruntime gives our answer on {same} of {len(ROWS)} rows")
    assert same / len(ROWS) >= (0.98 if "labels" in manifest else 0.75)


def test_the_int8_head_runs_in_int8(staged, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(staged["intent-2l.onnx-int8"] / "onnx/model_quantized.onnx", options)
    graph = onnx.load(options.optimized_model_filepath).graph
    head = next(node for node in graph.node if "logits" in node.output)
    assert head.op_type in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
    assert "embedding.weight_quantized" in head.input
