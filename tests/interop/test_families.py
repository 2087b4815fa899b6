"""Token ids and logits of every family and head against Transformers: as safetensors, ONNX f32 and GGUF f16.

Each checkpoint is small and random, with a real tokenizer, and is taken as it is (`epochs = 0`).
"""

import json

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoTokenizer

from conftest import BASE, MINILM, phase, toolkit, write_project

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 4}
DECODER = SIZES | {"num_key_value_heads": 2, "max_position_embeddings": 512}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
ROBERTA = SIZES | {"max_position_embeddings": 514, "type_vocab_size": 1}
FAMILIES = {
    "llama": ("llama", BASE, DECODER | {"tie_word_embeddings": True}),
    "llama3": ("llama", BASE, DECODER | {"rope_parameters": LLAMA3}),
    "mistral": ("mistral", BASE, DECODER | {"sliding_window": None}),
    "qwen2": ("qwen2", BASE, DECODER),
    "qwen3": ("qwen3", BASE, DECODER | {"head_dim": 32}),
    "bert": ("bert", MINILM, SIZES),
    "distilbert": ("distilbert", MINILM, {"dim": 64, "hidden_dim": 96, "n_layers": 3, "n_heads": 4}),
    "roberta": ("roberta", "FacebookAI/roberta-base", ROBERTA),
    "xlm-roberta": ("xlm-roberta", "FacebookAI/xlm-roberta-base", ROBERTA),
    "modernbert": ("modernbert", "answerdotai/ModernBERT-base", SIZES | {"local_attention": 8}),
    "mpnet": ("mpnet", "sentence-transformers/all-mpnet-base-v2", SIZES | {"max_position_embeddings": 514}),
}
HEADS = {
    "generate": ("AutoModelForCausalLM", []),
    "label": ("AutoModelForSequenceClassification", ["late", "lost", "refund"]),
    "spans": ("AutoModelForTokenClassification", ["O", "B-city", "I-city"]),
}
CASES = [(name, "generate") for name in list(FAMILIES)[:5]] + [("llama", "label"), ("qwen3", "spans")]
CASES += [(name, head) for name in list(FAMILIES)[5:] for head in ["label", "spans"]]
TEXTS = [
    "Where is order 48213? I sent it to São Paulo on 3 May, and I'd like my money back.",
    "Café naïve, 東京 and Київ: it's  $1,299.00 (VAT)!",
]
ROWS = [
    {"text": f"{label} in Oslo", "label": label, "fields": {"city": "Oslo"}} for label in HEADS["label"][1]
]


def random_checkpoint(folder, name, head):
    model_type, words, sizes = FAMILIES[name]
    loader, labels = HEADS[head]
    tokenizer = AutoTokenizer.from_pretrained(words)
    special = {
        f"{which}_token_id": getattr(tokenizer, f"{which}_token_id") for which in ["bos", "eos", "pad"]
    }
    names = {"id2label": dict(enumerate(labels))} if labels else {}
    config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **sizes, **special, **names)
    torch.manual_seed(0)
    model = getattr(transformers, loader).from_config(config).eval()
    # Transformers starts biases at 0 and norms at 1, where leaving one out would not show.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.mark.parametrize(("name", "head"), CASES)
def test_ids_and_logits_match_transformers(tmp_path, name, head):
    model, tokenizer = random_checkpoint(tmp_path / "base", name, head)
    settings = f"base = '../base'\nhead = '{head}'\nvocabulary = 'full'\ntrain = {{ epochs = 0 }}"
    write_project(tmp_path, "extract" if head == "spans" else "classify", ROWS, settings)
    folders = phase(tmp_path, "export", "models.m.exports=['safetensors', 'onnx-f32', 'gguf-f16']")
    ids = tokenizer(TEXTS[0])["input_ids"]
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits[0]
    if head == "generate":
        expected = expected[5:]
        ask = {"logits": [ids[:6]] + [[token] for token in ids[6:]]}
    else:
        expected = expected.reshape(-1, 3)
        ask = {"scores": ids}
    asked = [ask, *({"ids": text} for text in TEXTS)]
    task = json.loads((folders["train m"] / "model/task.json").read_text())

    for export, tolerance in [("safetensors", 1e-4), ("onnx-f32", 1e-4), ("gguf-f16", 1e-2)]:
        bundle = folders[f"export m.{export}"] / "bundle"
        logits, *encoded = map(json.loads, toolkit(tmp_path, "worker", bundle, rows=asked).splitlines())
        for text, found in zip(TEXTS, encoded, strict=True):
            assert found["ours"] == tokenizer(text)["input_ids"]
            assert found["runtime"] == (found["ours"] if export == "gguf-f16" and name != "mpnet" else None)
        # A generator's vocabulary has gained the labels, and the bytes that it lacked.
        ours = torch.tensor(logits).reshape(len(expected), -1)[:, : expected.shape[1]]
        # An ONNX export has a label head's temperature folded into its weights.
        if head == "label" and export == "onnx-f32":
            ours *= task["temperature"]
        gap = (ours - expected).abs().max() / expected.abs().max()
        print(f"{name}, {head}, {export}: largest difference {gap:.1e} of the largest logit")
        assert gap < tolerance
