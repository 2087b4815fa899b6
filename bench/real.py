"""Long texts, a small German set and off-topic texts, with `init`'s recipe: `make bench-real`.

Name some of `abstracts`, `slots`, `intents`, `languages` and `novelty` to run only those.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sklearn.metrics import roc_auc_score

from shared import TOOLKIT

DATA = Path(__file__).parents[1] / "datasets/public"
GERMAN = ["--data", DATA / "xsid/de-train.conll", "--test", DATA / "xsid/de-test.conll"]


def toolkit(folder: Path, *arguments: object) -> str:
    return subprocess.check_output([TOOLKIT, *map(str, arguments), "--json"], cwd=folder, text=True)


def scratch(name: str) -> Path:
    folder = Path(os.environ["BUILD"]) / "bench/real" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def run(folder: Path, files: list[Any], keys: str = "") -> str:
    """Prints each artifact's figures, and returns the int8 one's name. `keys` are added to the model."""
    toolkit(folder, "init", *files)
    with (folder / "recipes/default.toml").open("a") as recipe:
        recipe.write(keys)
    began = time.perf_counter()
    toolkit(folder, "phase", "all")
    minutes = (time.perf_counter() - began) / 60
    staged = json.loads(toolkit(folder, "list"))
    for entry in staged:
        metrics = entry["metrics"]
        score = metrics.get("accuracy", metrics.get("micro_f1"))
        print(
            f"{folder.name}, {entry['export']}: {100 * score:.1f}, baseline {100 * metrics['baseline']:.1f}, "
            f"{entry['calibration']['size_MiB']:.1f} MiB, {minutes:.1f} min",
            flush=True,
        )
    return str(next(entry["name"] for entry in staged if entry["export"] == "onnx-int8"))


def abstracts() -> None:
    run(
        scratch("abstracts"),
        ["--data", DATA / "abstracts/train.jsonl", "--test", DATA / "abstracts/test.jsonl"],
    )


def slots() -> None:
    run(scratch("slots"), [*GERMAN, "--kind", "extract"])


def intents(name: str = "intents", keys: str = "") -> None:
    folder = scratch(name)
    artifact = run(folder, [*GERMAN, "--kind", "classify"], keys)
    english = json.loads(toolkit(folder, "score", artifact, DATA / "xsid/en-test.conll"))
    print(f"{name}, on English: {100 * english['metrics']['accuracy']:.1f}", flush=True)


def languages() -> None:
    intents("languages", 'languages = ["de", "en"]\n')


def novelty() -> None:
    folder = scratch("novelty")
    rows = {}
    for split in ["train", "validation", "test"]:
        rows[split] = [json.loads(line) for line in (DATA / f"clinc150/{split}.jsonl").open()]
        in_scope = [json.dumps(row) + "\n" for row in rows[split] if row["label"] != "oos"]
        (folder / f"{split}.jsonl").write_text("".join(in_scope))
    artifact = run(
        folder, ["--data", "train.jsonl", "--validation", "validation.jsonl", "--test", "test.jsonl"]
    )
    lines = toolkit(folder, "predict", artifact, DATA / "clinc150/test.jsonl").splitlines()
    answers = [json.loads(line) for line in lines]
    is_oos = [row["label"] == "oos" for row in rows["test"]]
    for key, sign in [("novelty", 1), ("score", -1)]:
        values = [sign * answer[key] for answer in answers]
        usual = sorted(value for value, oos in zip(values, is_oos, strict=True) if not oos)
        limit = usual[int(0.95 * len(usual))]
        found = sum(value > limit for value, oos in zip(values, is_oos, strict=True) if oos) / sum(is_oos)
        print(
            f"{key}: AUROC {100 * roc_auc_score(is_oos, values):.1f}; finds {found:.1%} for 5% of the others"
        )


if __name__ == "__main__":
    parts: list[Callable[[], None]] = [abstracts, slots, intents, languages, novelty]
    for part in parts:
        if len(sys.argv) == 1 or part.__name__ in sys.argv:
            part()
