"""The toolkit beside the usual Python chain on Banking77, in one run. `make bench` starts it.

Its arguments name the model that is served beside the peer's MiniLM, and the heads to compare.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from shared import peak_of, peak_rss_mib

HERE = Path(__file__).parent
WORK = Path(os.environ["BUILD"]) / "bench"
TOOLKIT = [
    os.environ["TOOLKIT"],
    "--json",
    "--artifacts",
    str(WORK / "artifacts"),
    "--recipe",
    str(HERE.parent / "recipes/public.toml"),
]
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
Figures = dict[str, float]


def run(*command: object) -> str:
    return subprocess.run(
        [str(word) for word in command], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def folders(output: str) -> dict[str, Path]:
    return {step["phase"]: Path(step["path"]) for step in json.loads(output)["steps"]}


def our_epoch(model: str) -> tuple[Figures, dict[str, Path]]:
    """The epoch's time includes tokenizing, as the peer's does, and validation, which the peer's does not."""
    peak = peak_of([*TOOLKIT, "phase", "train", "--force", "--threads", 2, "--only", model])
    steps = folders(run(*TOOLKIT, "phase", "evaluate", "--only", model))
    metrics = json.loads((steps["evaluate"] / "metrics.json").read_text())
    accuracy = next(iter(metrics.values()))["accuracy"]
    seconds = json.loads((steps["train"] / "history.json").read_text())["seconds"][0]
    return {"seconds": seconds, "rss_MiB": peak, "accuracy": accuracy}, steps


def peak_gflops() -> float:
    """The better of numpy's and PyTorch's large float products, on two threads."""
    import torch

    torch.set_num_threads(2)
    square = np.ones((2048, 2048), np.float32)
    times = []
    for matrix in [square, torch.from_numpy(square)] * 8:
        began = time.perf_counter()
        _ = matrix @ matrix
        times.append(time.perf_counter() - began)
    return 2 * 2048**3 / min(times) / 1e9


def useful_gflop(steps: dict[str, Path]) -> float:
    """Three passes of the products that an epoch needs: the last layer runs only where it is read."""
    from tokenizers import Tokenizer

    model = steps["train"] / "model"
    config = json.loads((model / "config.json").read_text())
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    texts = [row["text"] for row in json.loads((steps["prepare"] / "train.json").read_text())]
    width = config["hidden_size"]
    inner = config["intermediate_size"]
    depth = config["num_hidden_layers"]
    if config["model_type"] == "llama":
        tokens = sum(len(tokenizer.encode(f" {text}\nAnswer:\n")) + 1 for text in texts)
        qkv = width * (width + 2 * config["num_key_value_heads"] * config["head_dim"])
        rest = width * (width + 3 * inner)
        read = 2 * (rest + width * config["vocab_size"])
    else:
        tokens = sum(len(tokenizer.encode(text)) for text in texts)
        qkv = 3 * width**2
        rest = width * (width + 2 * inner)
        read = rest
    return float(6 * (tokens * (depth * qkv + (depth - 1) * rest) + len(texts) * read) / 1e9)


def peer_serving(command: list[object], rows: list[dict[str, Any]], size: int) -> Figures:
    began = time.perf_counter()
    answers = []
    with subprocess.Popen(
        [str(word) for word in command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdin
        assert process.stdout
        for row in rows:
            print(row["text"], file=process.stdin, flush=True)
            answers.append(process.stdout.readline().rstrip("\n").split(" ", 1))
            if len(answers) == 1:
                cold_ms = (time.perf_counter() - began) * 1e3
        rss = peak_rss_mib(process.pid)
    right = sum(answer == row["label"] for (_, answer), row in zip(answers, rows, strict=True))
    latency = statistics.median(float(ms) for ms, _ in answers[6:])
    return {
        "accuracy": right / len(rows),
        "size_MiB": size / 2**20,
        "latency_p50": latency,
        "rss_MiB": rss,
        "cold_ms": cold_ms,
    }


def our_serving(artifact: str) -> Figures:
    run(*TOOLKIT, "phase", "calibrate", "--force", "--threads", 1, "--only", artifact)
    run(*TOOLKIT, "phase", "stage", "--threads", 1, "--only", artifact)
    accuracy = json.loads(run(*TOOLKIT, "score", artifact, WORK / "rows.jsonl"))["metrics"]["accuracy"]
    return dict(json.loads(run(*TOOLKIT, "show", artifact))["calibration"], accuracy=accuracy)


def llama_peer() -> Path:
    """Links the client with the libraries that cargo built."""
    builds = Path(os.environ["TOOLKIT"]).parent.glob("build/llama-cpp-sys-2-*/out/lib*/libllama.a")
    libraries = max(builds, key=lambda path: path.stat().st_mtime).parent
    flags = [
        f"-I{libraries.parent}/include",
        f"-L{libraries}",
        "-lllama",
        "-lggml",
        "-lggml-cpu",
        "-lggml-base",
        "-pthread",
    ]
    run("c++", "-O2", HERE / "peer_llama.cpp", "-o", WORK / "peer_llama", *flags)
    return WORK / "peer_llama"


def tell(title: str, ours: Figures, peer: Figures) -> None:
    print(f"\n{title}\n{'':14}{'toolkit':>10}{'peer':>10}{'ratio':>8}")
    for key, theirs in peer.items():
        print(f"{key:14}{ours[key]:10.4g}{theirs:10.4g}{ours[key] / theirs:8.3f}", flush=True)


def serve_generators(rows: list[dict[str, Any]]) -> None:
    folder = WORK / "generate"
    config = json.loads((folder / "config.json").read_text())
    gguf = folder / "model.gguf"
    once = (folder / "model.onnx").stat().st_size - config["vocab_size"] * config["hidden_size"]
    peers: list[tuple[str, list[object], int]] = [
        ("epoch-generate.onnx-int8", [sys.executable, HERE / "peer_onnx.py", folder], once),
        ("epoch-generate.gguf-q8_0", [llama_peer(), gguf], gguf.stat().st_size),
    ]
    for artifact, command, size in peers:
        tell(artifact, our_serving(artifact), peer_serving(command, rows, size))


def serve_encoders(encoder: str, rows: list[dict[str, Any]]) -> None:
    artifact = f"{encoder}.onnx-int8"
    folder = WORK / "label"
    run(*TOOLKIT, "phase", "train", "--only", encoder)
    peer: list[object] = [sys.executable, HERE / "peer_onnx.py", folder]
    tell(artifact, our_serving(artifact), peer_serving(peer, rows, (folder / "model.onnx").stat().st_size))
    bundle = json.loads(run(*TOOLKIT, "show", artifact))["path"]
    print(run(sys.executable, HERE / "serving.py", bundle, WORK / "rows.jsonl"))


def main(encoder: str, heads: list[str]) -> None:
    os.environ |= QUIET
    WORK.mkdir(parents=True, exist_ok=True)
    python = sys.executable
    peak = peak_gflops()
    for head in heads:
        ours, steps = our_epoch(f"epoch-{head}")
        peers: dict[str, list[object]] = {head: []}
        if head == "generate":
            peers["trimmed"] = ["--trimmed", steps["train"] / "model"]
        for name, more in peers.items():
            peer = json.loads(
                run(python, HERE / "peer_training.py", head, steps["prepare"], WORK / name, *more)
            )
            tell(f"One epoch, {name}", ours, peer)
        print(
            f"{useful_gflop(steps) / ours['seconds'] / peak:.0%} of the measured peak of {peak:.0f} GFLOP/s"
        )
        run(python, HERE / "peer_export.py", head, WORK / head)

    held_out = json.loads((steps["prepare"] / "test.json").read_text())["rows"]
    test = random.Random(0).sample(held_out, 1000)
    rows = [{"text": " ".join(row["text"].split()), "label": row["answer"]["label"]} for row in test]
    (WORK / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    # The peer's size is its model file alone, with its table counted once. Ours is the whole bundle.
    if "generate" in heads:
        serve_generators(rows)
    if "label" in heads:
        serve_encoders(encoder, rows)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
