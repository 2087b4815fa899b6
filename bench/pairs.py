"""MiniLM-L6 on sentence pairs, beside Transformers with the same base and epochs: `make bench-pairs`.

It also holds the bundle's ids and token types for each test pair to those of the base's own tokenizer.
"""

import csv
import json
import os
import random
import subprocess
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup

from shared import ENCODER, TOOLKIT

ROOT = Path(__file__).parent.parent
Pair = tuple[str, str, str]
# With its random head, the peer learns nothing at our rate. It takes the better of these on validation.
PEER_RATES = [5e-5, 1.5e-4]


def pairs(split: str) -> list[Pair]:
    with (ROOT / f"datasets/public/nli/{split}.tsv").open(newline="") as file:
        rows = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [(first, second, label) for first, second, label in rows[1:]]


def encoded(tokenizer: Any, batch: list[Pair]) -> Any:
    firsts, seconds, _ = zip(*batch, strict=True)
    return tokenizer(list(firsts), list(seconds), padding=True, return_tensors="pt")


def accuracy(model: Any, tokenizer: Any, rows: list[Pair]) -> float:
    model.eval()
    right = 0
    with torch.no_grad():
        for at in range(0, len(rows), 64):
            batch = rows[at : at + 64]
            given = model(**encoded(tokenizer, batch)).logits.argmax(-1).tolist()
            right += sum(model.config.id2label[id] == row[2] for id, row in zip(given, batch, strict=True))
    return right / len(rows)


def peer_accuracies(settings: dict[str, Any], rate: float) -> list[tuple[float, float]]:
    """On the validation and the test set, after each epoch."""
    torch.manual_seed(0)
    train = pairs("train")
    labels = sorted({label for _, _, label in train})
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    model = AutoModelForSequenceClassification.from_pretrained(ENCODER, id2label=dict(enumerate(labels)))
    size = settings["batch_size"]
    steps = settings["epochs"] * -(-len(train) // size)
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.01, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, int(settings["warmup"] * steps), steps)
    shuffle = random.Random(0).shuffle
    results = []
    for _ in range(settings["epochs"]):
        shuffle(train)
        pools = [
            sorted(train[at : at + 8 * size], key=lambda row: len(row[0] + row[1]))
            for at in range(0, len(train), 8 * size)
        ]
        batches = [pool[at : at + size] for pool in pools for at in range(0, len(pool), size)]
        shuffle(batches)
        model.train()
        for batch in batches:
            targets = torch.tensor([labels.index(label) for _, _, label in batch])
            model(**encoded(tokenizer, batch), labels=targets).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        results.append(
            (accuracy(model, tokenizer, pairs("validation")), accuracy(model, tokenizer, pairs("test")))
        )
    print(f"Transformers at a rate of {rate}: {results}", flush=True)
    return results


def main() -> None:
    artifacts = Path(os.environ["BUILD"]) / "bench/artifacts"
    options = ["--json", "--recipe", str(ROOT / "recipes/public.toml"), "--artifacts", str(artifacts)]
    output = subprocess.check_output([TOOLKIT, "phase", "validate", "--only", "nli-minilm", *options])
    folders = {step["phase"]: Path(step["path"]) for step in json.loads(output)["steps"]}
    ours = json.loads((folders["evaluate"] / "metrics.json").read_text())["test"]["accuracy"]

    # The vocabulary is whole, so the ids must be the base's.
    test = pairs("test")
    base = encoded(AutoTokenizer.from_pretrained(ENCODER), test)
    own = encoded(AutoTokenizer.from_pretrained(folders["train"] / "model"), test)
    assert all(own[key].equal(base[key]) for key in ["input_ids", "token_type_ids"])
    model = AutoModelForSequenceClassification.from_pretrained(folders["train"] / "model")
    in_transformers = accuracy(model, AutoTokenizer.from_pretrained(ENCODER), test)
    print(f"ours: {100 * ours:.2f}; our weights in Transformers: {100 * in_transformers:.2f}", flush=True)

    settings = json.loads((folders["train"] / "report.json").read_text())["settings"]
    results = [result for rate in PEER_RATES for result in peer_accuracies(settings, rate)]
    _, peer = max(results, key=lambda result: result[0])
    print(f"Transformers, after as many epochs ({settings['epochs']}): {100 * peer:.2f}")


if __name__ == "__main__":
    main()
