"""Time and memory as the data or the base grows. `make bench-scaling` starts it."""

import json
import random
import tempfile
import time
from pathlib import Path

from shared import TOOLKIT, peak_of

REPOSITORY = Path(__file__).parents[1]
TICKETS = (REPOSITORY / "datasets/support/train.jsonl").read_text().splitlines()
SMALL_BUNDLE = REPOSITORY / "tests/fixtures/v1/artifacts/channels/intent/live"
TASK = "tasks.t = { kind = 'classify', train = 'rows.jsonl' }\n"
LARGE_BASE = "[models.m]\ntask = 't'\nbase = 'HuggingFaceTB/SmolLM2-360M-Instruct'\n"


def measure(title: str, folder: Path, *arguments: object) -> None:
    began = time.perf_counter()
    places = ["--recipe", folder / "recipe.toml", "--artifacts", folder / "out"]
    peak = peak_of([TOOLKIT, *arguments, *places, "--threads", 2])
    print(f"{title}: {time.perf_counter() - began:.1f} s, {peak:.0f} MiB", flush=True)


def write_rows(folder: Path, count: int) -> None:
    """The example tickets, each made distinct by two numbers."""
    draw = random.Random(0)
    tickets = [json.loads(line) for line in TICKETS]
    with (folder / "rows.jsonl").open("w") as file:
        for number, row in enumerate(draw.choices(tickets, k=count)):
            text = f"{number} {row['text']} {draw.randrange(10**6)}"
            print(json.dumps({"text": text, "label": row["label"]}), file=file)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "recipe.toml").write_text(TASK)
        for count in [100_000, 1_000_000]:
            write_rows(folder, count)
            measure(f"prepare, {count:,} rows", folder, "phase", "prepare")
            measure(f"predict, {count:,} rows", folder, "predict", SMALL_BUNDLE, folder / "rows.jsonl")
        write_rows(folder, 108)
        for setting in ["lora = 16", "freeze = 0"]:
            train = f"train = {{ epochs = 1, batch_size = 32, device = 'cpu', {setting} }}"
            (folder / "recipe.toml").write_text(TASK + LARGE_BASE + train)
            measure(f"SmolLM2-360M, all 32 layers, {setting}", folder, "phase", "train")


if __name__ == "__main__":
    main()
