"""Fine-tuning in Transformers, with sorted batches and fused AdamW. Prints its time, memory and accuracy."""

import argparse
import json
import random
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from peer_pooling import MeanPooled
from shared import DECODER, ENCODER, PROMPT, peak_rss_mib

Example = tuple[list[int], list[int]]


def generator(trimmed: Path | None) -> tuple[Any, Any]:
    """`trimmed` is a model of ours. The peer is given its vocabulary, with one token for each label."""
    tokenizer = AutoTokenizer.from_pretrained(DECODER)
    model = AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32, num_hidden_layers=2)
    if trimmed:
        ours = AutoTokenizer.from_pretrained(trimmed)
        known = tokenizer.get_vocab()
        table = model.get_input_embeddings().weight.detach()
        tokens = ours.convert_ids_to_tokens(range(len(ours)))
        sources = [[known[t]] if t in known else tokenizer.encode(" " + t.replace("_", " ")) for t in tokens]
        rows = torch.stack([table[ids].mean(0) for ids in sources])
        model.resize_token_embeddings(len(ours))
        model.get_input_embeddings().weight.data = rows
        tokenizer = ours
    return model, tokenizer


def padded(rows: list[list[int]], value: int) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, value)


def inputs(batch: list[Example], device: str) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    ids, targets = zip(*batch, strict=True)
    mask = padded([[1] * len(row) for row in ids], 0)
    given = {"input_ids": padded(list(ids), 0).to(device), "attention_mask": mask.to(device)}
    return given, padded(list(targets), -100).to(device)


def epoch(examples: list[Example], chance: random.Random) -> list[list[Example]]:
    chance.shuffle(examples)
    pools = [
        sorted(examples[at : at + 1600], key=lambda one: len(one[0])) for at in range(0, len(examples), 1600)
    ]
    batches = [pool[at : at + 32] for pool in pools for at in range(0, len(pool), 32)]
    chance.shuffle(batches)
    return batches


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("head", choices=["generate", "label"])
    parser.add_argument("prepared", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--trimmed", type=Path)
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--mean", action="store_true", help="read a label from the mean of the tokens")
    parser.add_argument("--gpu", action="store_true", help="train in bf16, on a card if there is one")
    options = parser.parse_args()
    train = json.loads((options.prepared / "train.json").read_text())
    test = json.loads((options.prepared / "test.json").read_text())["rows"]
    labels = sorted({row["answer"]["label"] for row in train})
    generates = options.head == "generate"
    torch.manual_seed(0)
    device = "cuda" if options.gpu and torch.cuda.is_available() else "cpu"
    if device == "cpu":
        torch.set_num_threads(2)
    if generates:
        model, tokenizer = generator(options.trimmed)
    else:
        tokenizer = AutoTokenizer.from_pretrained(options.encoder)
        classifier: Any = MeanPooled if options.mean else AutoModelForSequenceClassification
        model = classifier.from_pretrained(
            options.encoder, id2label=dict(enumerate(labels)), dtype=torch.float32
        )
    model.to(device)
    whole = tokenizer.get_vocab() if options.trimmed else {}

    def example(row: dict[str, Any]) -> Example:
        label = row["answer"]["label"]
        if not generates:
            return tokenizer.encode(row["text"]), [labels.index(label)]
        prompt = tokenizer.encode(PROMPT.format(row["text"]))
        label_ids = [whole[label]] if label in whole else tokenizer.encode(label)
        answer = [*label_ids, tokenizer.eos_token_id]
        return prompt + answer[:-1], [-100] * (len(prompt) - 1) + answer

    def logits(given: dict[str, torch.Tensor]) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=options.gpu):
            found: torch.Tensor = (
                model(**given, use_cache=False).logits if generates else model(**given).logits[:, None]
            )
        return found.float()

    began = time.perf_counter()
    chance = random.Random(0)
    examples = [example(row) for row in train]
    batches = [batch for _ in range(options.epochs) for batch in epoch(examples, chance)]
    optimizer = torch.optim.AdamW(
        model.parameters(), 1e-3 if generates else 3e-4, weight_decay=0.01, fused=True
    )
    steps = len(batches)
    warmup = max(steps * 6 // 100, 1)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda at: min((at + 1) / warmup, (steps - at) / (steps - warmup))
    )
    model.train()
    for batch in batches:
        given, targets = inputs(batch, device)
        smoothing = 0.0 if generates else 0.1
        loss = torch.nn.functional.cross_entropy(
            logits(given).flatten(0, 1), targets.flatten(), label_smoothing=smoothing
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    # Reading the last loss waits for a card to finish.
    loss.item()
    result = {"seconds": time.perf_counter() - began, "rss_MiB": peak_rss_mib()}

    # Greedy decoding is right exactly where every token of the answer is the likeliest after those before it.
    model.eval()
    held_out = sorted(map(example, test), key=lambda one: len(one[0]))
    right = 0
    with torch.no_grad():
        for at in range(0, len(held_out), 32):
            given, targets = inputs(held_out[at : at + 32], device)
            matches = (logits(given).argmax(-1) == targets) | (targets < 0)
            right += int(matches.all(1).sum())
    model.save_pretrained(options.output)
    tokenizer.save_pretrained(options.output)
    where = torch.cuda.get_device_name() if device == "cuda" else "cpu"
    print(json.dumps(result | {"accuracy": right / len(test), "device": where}))


if __name__ == "__main__":
    main()
