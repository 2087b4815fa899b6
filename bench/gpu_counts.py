"""Counts what a training run asks of the GPU, and holds that to its budgets. `make bench-gpu` starts it.

The counts are the same on any adapter, so lavapipe will do.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from shared import DECODER, ENCODER, TOOLKIT

DATA = Path(__file__).parent.parent / "datasets/support"
TRAINING_ROWS = 96
VALIDATION_ROWS = 16


@dataclass
class Model:
    title: str
    base: str
    layers: int


@dataclass
class Counts:
    """Of one step, the most; but submits come from another thread, and so are a mean."""

    launches: int
    uploads: int
    reads: int
    submits: float
    mean_launches: float
    kernels: int


def trace_of(model: Model, folder: Path) -> list[str]:
    """Trains for an epoch on tickets of mixed lengths, with default settings, and evaluates."""
    for name, count in [("train", TRAINING_ROWS), ("validation", VALIDATION_ROWS)]:
        rows = (DATA / f"{name}.jsonl").read_text().splitlines(keepends=True)
        (folder / f"{name}.jsonl").write_text("".join(rows[:count]))
    (folder / "recipe.toml").write_text(
        "tasks.t = { kind = 'classify', train = 'train.jsonl', validation = 'validation.jsonl' }\n"
        f"[models.m]\ntask = 't'\nbase = '{model.base}'\nlayers = {json.dumps(list(range(model.layers)))}\n"
        "train = { epochs = 1, device = 'gpu' }\n"
    )
    trace = folder / "trace"
    command = [TOOLKIT, "phase", "evaluate", "--recipe", "recipe.toml"]
    environment = os.environ | {"TOOLKIT_GPU_TRACE": str(trace)}
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
    return trace.read_text().splitlines()


def count(trace: list[str]) -> Counts:
    events = [line.split()[0] for line in trace]
    begins = [at for at, event in enumerate(events) if event == "step_begins"]
    ends = [at for at, event in enumerate(events) if event == "step_ends"]
    steps = [events[begin:end] for begin, end in zip(begins, ends, strict=True)]
    # The read of the losses waits for all that the steps have queued.
    training = events[begins[0] : events.index("read", ends[-1])]
    return Counts(
        launches=max(step.count("launch") for step in steps),
        uploads=max(step.count("upload") for step in steps),
        reads=max(step.count("read") for step in steps),
        submits=training.count("submit") / len(steps),
        mean_launches=training.count("launch") / len(steps),
        kernels=len({line for line in trace if line.startswith("kernel")}),
    )


def main() -> None:
    table = ["| model | count | found | at most |", "| --- | --- | --- | --- |"]
    is_within = True
    for model in [Model("MiniLM-L6, label", ENCODER, 6), Model("SmolLM2, 2 layers, generate", DECODER, 2)]:
        with tempfile.TemporaryDirectory() as folder:
            counts = count(trace_of(model, Path(folder)))
        assert min(counts.launches, counts.uploads, counts.submits, counts.kernels) > 0, counts
        budgets = [
            ("launches a step", counts.launches, 25 * model.layers + 20),
            ("kernels in the run", counts.kernels, 60),
            ("uploads a step", counts.uploads, 20),
            ("submits a step", counts.submits, counts.mean_launches / 32 + 3),
            ("reads in a step", counts.reads, 0),
        ]
        for name, found, budget in budgets:
            table.append(f"| {model.title} | {name} | {round(found, 1)} | {round(budget, 1)} |")
            is_within &= found <= budget
    print("\n".join(table))
    if not is_within:
        sys.exit("a count is over its budget")


if __name__ == "__main__":
    main()
