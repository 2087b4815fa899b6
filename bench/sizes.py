"""Accuracy against size, beside fastText, a TF-IDF SVM and the Python chain: `make bench-sizes`.

Name some of `banking`, `clinc` and `snips` to run only those. The first draws docs/sizes.svg.
"""

import hashlib
import json
import os
import random
import resource
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from run import HERE, QUIET, TOOLKIT, WORK, folders, peer_serving, run

OURS = "toolkit"
ROUNDS = 5
# As many as `calibrate` sends: one to start, five to warm up, and 200.
TIMED_TEXTS = 206
Rows = list[dict[str, str]]


@dataclass
class Point:
    tool: str
    name: str
    score: float
    size_mib: float
    time: Callable[[], float]
    """Gives the median latency in ms, on one thread."""
    latencies: list[float] = field(default_factory=list)


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def ours(model: str, export: str, *keys: str) -> Point:
    """`keys` are set in the model's table. Steps that an earlier run has cached take no time."""
    artifact = f"{model}.{export}"
    phase = [*TOOLKIT, "phase", "--only", model, *(f"--set=models.{model}.{key}" for key in keys)]
    before = cpu_seconds()
    run(*phase, "all")
    print(f"{artifact} {' '.join(keys)}: {cpu_seconds() - before:.0f} s of CPU time", flush=True)
    shown = json.loads(run(*TOOLKIT, "show", artifact))
    evidence = shown["evidence"]

    def time() -> float:
        steps = json.loads(run(*phase, "calibrate", "--force", "--threads", 1))["steps"]
        [path] = [step["path"] for step in steps if (step["phase"], step["name"]) == ("calibrate", artifact)]
        return float(json.loads(Path(path, "calibration.json").read_text())["latency_p50"])

    tokens = evidence["training"]["vocabulary"]
    shape = f"{len(evidence['layers'])} x {evidence.get('width', 'base')}, {tokens} tokens"
    score = shown["metrics"].get("accuracy", shown["metrics"].get("micro_f1"))
    return Point(OURS, f"{export}, {shape}", score, shown["calibration"]["size_MiB"], time)


def sized(name: str, mib: float) -> Point:
    return ours(f"sized-{name}", "onnx-int8", f"gates.size_MiB.max={mib}")


def peer(tool: str, name: str, command: list[object], file: Path, test: Rows) -> Point:
    figures = peer_serving(command, test, file.stat().st_size)
    timed = sorted(test, key=lambda row: hashlib.sha256(row["text"].encode()).digest())[:TIMED_TEXTS]
    return Point(
        tool,
        name,
        figures["accuracy"],
        figures["size_MiB"],
        lambda: peer_serving(command, timed, 0)["latency_p50"],
    )


def read_rows(file: Path) -> Rows:
    held = json.loads(file.read_text())
    rows = held if isinstance(held, list) else held["rows"]
    return [{"text": " ".join(row["text"].split()), "label": row["answer"]["label"]} for row in rows]


def peers(prepared: Path) -> list[Point]:
    """The n-gram models have no epoch to choose, so they learn the validation rows too."""
    python = sys.executable
    test = read_rows(prepared / "test.json")
    train = read_rows(prepared / "train.json") + read_rows(prepared / "validation.json")
    random.Random(0).shuffle(train)
    (WORK / "train.json").write_text(json.dumps(train))
    points = []
    for kind in ["8000", "20000", "60000", "svm"]:
        file = WORK / f"ngrams-{kind}.bin"
        if not file.exists():
            run(python, HERE / "peer_ngrams.py", "fit", kind, WORK / "train.json", file)
        tool, name = ("TF-IDF SVM", "pickled") if kind == "svm" else ("fastText", f"{kind} features")
        points.append(peer(tool, name, [python, HERE / "peer_ngrams.py", "serve", kind, file], file, test))
    folder = WORK / "chain"
    if not (folder / "model.onnx").exists():
        run(python, HERE / "peer_training.py", "label", prepared, folder, "--mean", "--epochs", 3)
        run(python, HERE / "peer_export.py", "label", folder)
    command: list[object] = [python, HERE / "peer_onnx.py", folder]
    return [*points, peer("Python chain", "MiniLM-L6, int8", command, folder / "model.onnx", test)]


def tell(points: list[Point]) -> None:
    for _ in range(ROUNDS):
        for point in points:
            point.latencies.append(point.time())
    print(f"\n{'':50}{'score':>8}{'MiB':>8}{'ms':>8}")
    for point in points:
        title = f"{point.tool}, {point.name}"
        latency = statistics.median(point.latencies)
        print(f"{title:50}{100 * point.score:8.2f}{point.size_mib:8.2f}{latency:8.3f}", flush=True)


def draw(points: list[Point], file: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for tool, marker in zip(dict.fromkeys(point.tool for point in points), "os^D", strict=True):
        own = sorted((point.size_mib, 100 * point.score) for point in points if point.tool == tool)
        axes.plot(*zip(*own, strict=True), marker=marker, label=tool)
    axes.set_xscale("log")
    ticks = [0.5, 1, 2.5, 8, 16, 32]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set(xlabel="size, MiB", ylabel="accuracy on Banking77's test set, %")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def banking() -> None:
    curve = [sized("banking", mib) for mib in [8, 2.5, 1]]
    in_native = ["exports=['gguf-q8_0']", "export.gguf-q8_0.runtime=native", "gates.size_MiB.max=1"]
    native = ours("sized-banking", "gguf-q8_0", *in_native)
    curve.append(ours("banking-default", "onnx-int8"))
    others = peers(folders(run(*TOOLKIT, "phase", "prepare", "--only", "banking"))["prepare"])
    tell([*curve, native, *others])
    draw(curve + others, HERE.parent / "docs/sizes.svg")


def other_set(name: str) -> None:
    tell([sized(name, 2.5)])


if __name__ == "__main__":
    os.environ |= QUIET
    WORK.mkdir(parents=True, exist_ok=True)
    parts: dict[str, Callable[[], None]] = {"banking": banking}
    parts |= {name: partial(other_set, name) for name in ["clinc", "snips"]}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
