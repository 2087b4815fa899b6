"""Few labels or none, label errors, suggestions and abstaining, with default settings: `make bench-few`.

Name some of `few`, `unlabelled`, `names`, `setfit`, `audit`, `suggest` and `abstain` to run only those.
"""

import csv
import json
import random
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sklearn.metrics import average_precision_score

from real import DATA, scratch, toolkit
from shared import ENCODER

Rows = Sequence[dict[str, Any]]
BUDGET = 770
ROUNDS = 5


def read(name: str) -> Rows:
    with (DATA / name).open(newline="") as file:
        if name.endswith(".csv"):
            return [{"text": row["text"], "label": row["category"]} for row in csv.DictReader(file)]
        return [row for row in map(json.loads, file) if row["label"] != "oos"]


def tests_of(name: str) -> Rows:
    return read("banking77/test.csv" if name.startswith("banking77") else "clinc150/test.jsonl")


def project(name: str, task: str = "", model: str = "", **files: Rows) -> Path:
    """Each of `files` with rows is a key of the task. `task` and `model` are more lines of their tables."""
    folder = scratch(name)
    for key, rows in files.items():
        if not rows:
            continue
        (folder / f"{key}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        task += f"\n{key} = '../{key}.jsonl'"
    (folder / "recipes").mkdir()
    (folder / "recipes/default.toml").write_text(
        f"[tasks.t]\nkind = 'classify'\n{task}\n"
        f"[models.m]\ntask = 't'\nbase = '{ENCODER}'\nexports = ['onnx-int8']\n{model}\n"
    )
    return folder


def stage(folder: Path) -> Any:
    """Prints the int8 file's figures, and returns its metrics with the seconds of `prepare` and `train`."""
    began = time.perf_counter()
    toolkit(folder, "phase", "train")
    seconds = time.perf_counter() - began
    toolkit(folder, "phase", "all")
    shown = json.loads(toolkit(folder, "show", "m.onnx-int8"))
    metrics = shown["metrics"]
    print(
        f"{folder.name}: {100 * metrics['accuracy']:.1f}, baseline {100 * metrics['baseline']:.1f}, "
        f"ece {metrics['ece']:.3f}, {shown['calibration']['size_MiB']:.1f} MiB, trained in {seconds:.0f} s",
        flush=True,
    )
    return metrics | {"seconds": seconds}


def few() -> None:
    for name in ["banking77-5", "banking77-10", "clinc150-5", "clinc150-10"]:
        stage(project(name, train=read(f"few-shot/{name}.jsonl"), test=tests_of(name)))


def banking_texts() -> Rows:
    return [{"text": row["text"]} for row in read("banking77/train.csv")]


def unlabelled() -> None:
    for name in ["banking77-5", "banking77-10"]:
        train = read(f"few-shot/{name}.jsonl")
        stage(project(f"{name}-unlabelled", train=train, test=tests_of(name), unlabelled=banking_texts()))


def banking_labels() -> str:
    return f"labels = {json.dumps(sorted({row['label'] for row in read('banking77/train.csv')}))}"


def names() -> None:
    stage(project("names", banking_labels(), test=tests_of("banking77"), unlabelled=banking_texts()))


def setfit() -> None:
    """With its paper's 20 pairs of each kind a row. Its default of every pair takes far longer."""
    from datasets.arrow_dataset import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    train = read("few-shot/banking77-5.jsonl")
    test = tests_of("banking77")
    folder = project("beside-setfit", train=train, test=test)
    ours = stage(folder)["seconds"]
    model = SetFitModel.from_pretrained(ENCODER, device="cpu")
    arguments = TrainingArguments(
        output_dir=str(folder), num_iterations=20, save_strategy="no", report_to="none"
    )
    began = time.perf_counter()
    Trainer(model=model, args=arguments, train_dataset=Dataset.from_list(list(train))).train()
    seconds = time.perf_counter() - began
    given = model.predict([row["text"] for row in test])
    right = sum(label == row["label"] for label, row in zip(given, test, strict=True))
    print(
        f"SetFit: {100 * right / len(test):.1f} in {seconds:.0f} s, {seconds / ours:.1f} times ours",
        flush=True,
    )


def audit() -> None:
    rows = read("banking77-llm/train.jsonl")
    folder = project("audit", train=[{"text": row["text"], "label": row["label"]} for row in rows])
    ranked = [rows[json.loads(line)["line"] - 1] for line in toolkit(folder, "audit", "t").splitlines()]
    is_wrong = [row["label"] != row["gold"] for row in ranked]
    precision = average_precision_score(is_wrong, range(len(ranked), 0, -1))
    print(
        f"audit: average precision {precision:.3f}; {sum(is_wrong[:100])} of the first 100 are wrong",
        flush=True,
    )


def suggest() -> None:
    pool = read("banking77/train.csv")
    test = tests_of("banking77")
    picked: list[dict[str, Any]] = []
    for _ in range(ROUNDS):
        folder = project("suggest", banking_labels(), train=picked, unlabelled=banking_texts())
        lines = toolkit(folder, "suggest", "t", "unlabelled.jsonl", "-n", BUDGET // ROUNDS).splitlines()
        picked += [pool[json.loads(line)["line"] - 1] for line in lines]
    stage(project("suggested", banking_labels(), train=picked, test=test))
    stage(project("random", banking_labels(), train=random.Random(0).sample(pool, BUDGET), test=test))


def abstain() -> None:
    promise = "abstain = { accuracy = 0.98 }"
    metrics = stage(
        project("abstain", model=promise, train=read("banking77/train.csv"), test=tests_of("banking77"))
    )
    print(f"abstain: {metrics['coverage']:.1%} answered, {metrics['covered_accuracy']:.2%} of those right")


if __name__ == "__main__":
    parts: list[Callable[[], None]] = [few, unlabelled, names, setfit, audit, suggest, abstain]
    for part in parts:
        if len(sys.argv) == 1 or part.__name__ in sys.argv:
            part()
