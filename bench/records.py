"""Extraction with default settings, in ONNX int8: `make bench-records`.

Name some of `snips`, `wnut`, `documents` and `example` to run only those.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shared import TOOLKIT

ROOT = Path(__file__).parents[1]
WORK = Path(os.environ["BUILD"]) / "bench"
ROUNDS = 5
SENTENCES_A_DOCUMENT = 50


def toolkit(recipe: str, *arguments: object) -> str:
    artifacts = WORK / ("artifacts" if recipe == "public" else recipe)
    common = ["--json", "--artifacts", artifacts, "--recipe", ROOT / f"recipes/{recipe}.toml"]
    return subprocess.check_output([TOOLKIT, *map(str, [*common, *arguments])], text=True)


def folder(recipe: str, phase: str, model: str, *flags: object) -> Path:
    steps = json.loads(toolkit(recipe, "phase", phase, "--only", f"{model}.onnx-int8", *flags))["steps"]
    return next(Path(step["path"]) for step in steps if step["phase"] == phase)


def tell_scores(recipe: str, model: str) -> None:
    folder(recipe, "stage", model)
    shown = json.loads(toolkit(recipe, "show", f"{model}.onnx-int8"))
    keys = ["accuracy", "micro_f1", "exact_match", "interval_low", "interval_high", "baseline", "ece"]
    scores = [f"{key} {100 * shown['metrics'][key]:.2f}" for key in keys if key in shown["metrics"]]
    seconds = sum(json.loads((folder(recipe, "train", model) / "history.json").read_text())["seconds"])
    size = shown["calibration"]["size_MiB"]
    print(f"{model}: {', '.join(scores)}; {size:.1f} MiB, trained in {seconds:.0f} s", flush=True)


def compare(recipe: str, models: list[str]) -> None:
    """Latency is the p50 of one text on one thread: the median of several rounds, in turn."""
    latencies: dict[str, list[float]] = {model: [] for model in models}
    for model in models:
        tell_scores(recipe, model)
    for _ in range(ROUNDS):
        for model in models:
            timed = folder(recipe, "calibrate", model, "--force", "--threads", 1)
            latencies[model].append(json.loads((timed / "calibration.json").read_text())["latency_p50"])
    for model in models:
        print(f"{model}: {statistics.median(latencies[model]):.3f} ms", flush=True)


def snips() -> None:
    compare("public", ["snips-record", "snips-timed"])


def wnut() -> None:
    compare("public", ["wnut-roberta"])


def example() -> None:
    compare("default", ["details-head", "details-4l"])


def joined(rows: list[Any], between: str) -> dict[str, Any]:
    text = ""
    spans = []
    for row in rows:
        shift = len(text)
        spans += [
            span | {"start": span["start"] + shift, "end": span["end"] + shift} for span in row["spans"]
        ]
        text += row["text"] + between
    # Only the spans are read of the scores, so a joint model's label may be any.
    return {"text": text, "spans": spans, "label": "any"}


def documents() -> None:
    """Models that have learnt from single sentences, on their test sentences joined end to end."""
    for model, test in [("snips-record", "snips/test.jsonl"), ("wnut-roberta", "wnut17/test.conll")]:
        folder("public", "stage", model)
        lines = toolkit("public", "inspect", ROOT / "datasets/public" / test, "--rows", "--kind", "extract")
        rows = [json.loads(line) for line in lines.splitlines()]
        for name, between in [("line breaks", "\n"), ("spaces", " ")]:
            starts = range(0, len(rows), SENTENCES_A_DOCUMENT)
            made = [joined(rows[start : start + SENTENCES_A_DOCUMENT], between) for start in starts]
            file = WORK / "documents.jsonl"
            file.write_text("".join(json.dumps(document) + "\n" for document in made))
            metrics = json.loads(toolkit("public", "score", f"{model}.onnx-int8", file))["metrics"]
            print(f"{model}, joined by {name}: micro_f1 {100 * metrics['micro_f1']:.2f}", flush=True)


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    parts: list[Callable[[], None]] = [snips, wnut, documents, example]
    for part in parts:
        if len(sys.argv) == 1 or part.__name__ in sys.argv:
            part()
