"""On a card: an epoch of Banking77 beside Transformers in bf16, for both models. `make bench-card` starts it.

With --rows it takes only so many rows of each set, which proves it on lavapipe.
With --encoder it races only the label head, on a folder that holds MiniLM, and needs no network.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from shared import TOOLKIT

HERE = Path(__file__).parent
DATA = HERE.parent / "datasets/public/banking77"
NO_SHADER_CACHE = {"__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}


def output_of(*command: object) -> Any:
    finished = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, check=True)
    return json.loads(finished.stdout)


def fewer_rows(work: Path, count: int) -> list[str]:
    """The flags that point the recipe at a sample of each set, with few labels."""
    flags = []
    for name in ["train", "test"]:
        with (DATA / f"{name}.csv").open(newline="") as file:
            header, *rows = csv.reader(file)
        labels = sorted({label for _, label in rows})[:3]
        sample = random.Random(0).sample([row for row in rows if row[1] in labels], count)
        with (work / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *sample])
        flags += ["--set", f"tasks.banking.{name}='{work / name}.csv'"]
    return flags


def seconds_to_first_step(command: list[object], trace: Path) -> float:
    """From the start of the process until a step's result has been read, every kernel of it compiled."""
    began = time.perf_counter()
    environment = os.environ | {"TOOLKIT_GPU_TRACE": str(trace)} | NO_SHADER_CACHE
    with subprocess.Popen([str(word) for word in command], env=environment, stdout=subprocess.DEVNULL) as run:
        while not (trace.exists() and "\nread\n" in trace.read_text().partition("step_ends")[2]):
            assert run.poll() is None, "training ended without a step"
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        run.kill()
    return seconds


def race(head: str, work: Path, flags: list[str], encoder: Path | None) -> str:
    name = f"epoch-{head}"
    recipe = HERE.parent / "recipes/public.toml"

    def ours(phase: str, setting: str) -> list[object]:
        options = ["--json", "--recipe", recipe, "--artifacts", work / "artifacts", "--only", name, *flags]
        settings = [f"--set=models.{name}.train.{each}" for each in ["device=gpu", setting]]
        return [TOOLKIT, "phase", phase, *options, *settings]

    steps = {step["phase"]: Path(step["path"]) for step in output_of(*ours("evaluate", "seed=0"))["steps"]}
    # A checkpoint after each step makes the first one's result be read at once.
    first_step = seconds_to_first_step(
        [*ours("train", "checkpoint_seconds=0"), "--force"], work / f"{head}.trace"
    )
    seconds = json.loads((steps["train"] / "history.json").read_text())["seconds"][0]
    report = json.loads((steps["train"] / "report.json").read_text())
    metrics = json.loads((steps["evaluate"] / "metrics.json").read_text())
    accuracy = next(found for title, found in metrics.items() if title.startswith("test"))["accuracy"]
    peer_flags = ["--gpu", "--trimmed", steps["train"] / "model"] if head == "generate" else ["--gpu"]
    if encoder:
        peer_flags += ["--encoder", encoder, "--mean"]
    peer = output_of(
        sys.executable, HERE / "peer_training.py", head, steps["prepare"], work / head, *peer_flags
    )
    cells = [
        head,
        f"{report['device']} in {report['precision']}, {peer['device']}",
        f"{seconds:.1f}, {peer['seconds']:.1f}",
        f"{peer['seconds'] / seconds:.2f}",
        f"{100 * accuracy:.1f}, {100 * peer['accuracy']:.1f}",
        f"{first_step:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def require_cards() -> None:
    gpu = next(check for check in output_of(TOOLKIT, "doctor", "--json")["checks"] if check["name"] == "gpu")
    if not gpu["ok"]:
        sys.exit(gpu["detail"])
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--encoder", type=lambda path: Path(path).resolve())
    options = parser.parse_args()
    if not options.rows:
        require_cards()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        flags = fewer_rows(work, options.rows) if options.rows else []
        if options.encoder:
            flags += ["--set", f"models.epoch-label.base='{options.encoder}'"]
        heads = ["label"] if options.encoder else ["label", "generate"]
        rows = [race(head, work, flags, options.encoder) for head in heads]
    print("Where a cell has two values, they are ours and the peer's.\n")
    print("| head | device | seconds an epoch | times as fast | test accuracy | seconds to the first step |")
    print("| --- " * 6 + "|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
