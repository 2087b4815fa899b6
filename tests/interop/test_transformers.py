"""The real SmolLM2's logits and training losses against Transformers and PyTorch."""

import json
import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from conftest import BASE, BUILD, REPOSITORY, example_rows, phase, toolkit, write_project

LAYERS = [0, 1, 16, 17]
STEPS = 6
MODEL = f"""
base = "{BASE}"
layers = {LAYERS}
formats = ["chat"]
exports = ["safetensors", "onnx-f32", "gguf-f16"]

[models.m.train]
epochs = 0
batch_size = 16
learning_rate = 1e-3
embedding_rate = 1.0
weight_decay = 0.1
warmup = 0.3
device = "cpu"
"""
ROWS = example_rows("train")[:16]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """One batch holds every row, so an epoch is a step."""
    folder = tmp_path_factory.mktemp("project")
    write_project(folder, "classify", ROWS, MODEL)
    return folder


def chat_ids(tokenizer, text):
    messages = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]


@pytest.mark.parametrize(
    ("export", "tolerance"), [("safetensors", 1e-4), ("onnx-f32", 1e-4), ("gguf-f16", 1e-2)]
)
def test_logits_match_the_base_cut_by_transformers(project, export, tolerance):
    bundle = phase(project, "export", "models.m.vocabulary=full")[f"export m.{export}"] / "bundle"
    model = AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)
    model.model.layers = torch.nn.ModuleList(model.model.layers[layer] for layer in LAYERS)
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    ids = tokenizer("Where is order 48213? I sent it to São Paulo on 3 May.")["input_ids"]
    with torch.no_grad():
        expected = model(torch.tensor([ids]), use_cache=False).logits[0, 5:]

    runs = [ids[:6]] + [[token] for token in ids[6:]]
    found = torch.tensor(json.loads(toolkit(project, "worker", bundle, rows=[{"logits": runs}])))
    gap = (found[:, : expected.shape[1]] - expected).abs().max() / expected.abs().max()
    print(f"{export}: largest difference {gap:.1e} of the largest logit")
    assert gap < tolerance


def test_training_losses_match_pytorch(project):
    """Both start from a cut with its vocabulary trimmed, which is then a base like any other."""
    start = phase(project, "train")["train m"] / "model"
    model = AutoModelForCausalLM.from_pretrained(start)
    tokenizer = AutoTokenizer.from_pretrained(start)
    # Transformers gives the padding token's row no gradient, and here that token also ends a turn.
    model.get_input_embeddings().padding_idx = None
    prompts = [chat_ids(tokenizer, row["text"]) for row in ROWS]
    answers = [tokenizer(row["label"])["input_ids"] + [tokenizer.eos_token_id] for row in ROWS]

    def padded(rows, value):
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, value)

    ids = padded([p + a for p, a in zip(prompts, answers, strict=True)], tokenizer.pad_token_id)
    labels = padded([[-100] * len(p) + a for p, a in zip(prompts, answers, strict=True)], -100)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == ndim], "weight_decay": decay}
        for ndim, decay in [(2, 0.1), (1, 0.0)]
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3)
    warmup = math.ceil(0.3 * STEPS)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warmup, (STEPS - step) / (STEPS - warmup))
    )
    expected = []
    for _ in range(STEPS):
        loss = model(ids, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        expected.append(loss.item())

    whole = f"models.m={{base='{start}', layers=[0, 1, 2, 3], vocabulary='full', train.epochs={STEPS}}}"
    trained = phase(project, "train", whole)["train m"]
    losses = json.loads((trained / "history.json").read_text())["losses"]
    print(f"losses {losses}\nPyTorch {expected}")
    assert losses == pytest.approx(expected, rel=1e-3)


def test_the_trained_model_answers_in_transformers(staged):
    steps = json.loads(toolkit(REPOSITORY, "status", "--json", "--artifacts", BUILD / "interop"))["steps"]
    folder = next(step["path"] for step in steps if (step["phase"], step["name"]) == ("train", "intent-2l"))
    model = AutoModelForCausalLM.from_pretrained(f"{folder}/model")
    tokenizer = AutoTokenizer.from_pretrained(f"{folder}/model")
    rows = example_rows("test")
    right = 0
    for row in rows:
        ids = chat_ids(tokenizer, row["text"])
        output = model.generate(torch.tensor([ids]))[0, len(ids) :]
        right += tokenizer.decode(output, skip_special_tokens=True) == row["label"]
    print(f"Transformers: {right} of {len(rows)} right")
    assert right / len(rows) >= 0.9
