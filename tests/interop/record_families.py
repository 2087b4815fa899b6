"""Writes tests/fixtures/families: a tiny random checkpoint of each family, with Transformers' logits.

Run it by hand, in the environment of `make peers`, with the names of the checkpoints to write. Digests are
recorded from the checkpoints that exist, so one that is there is left as it is.
"""

import json
import string
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

FOLDER = Path(__file__).parents[1] / "fixtures/families"
TEXT = "please refund my lamp from Oslo, the parcel 4821 is late and the desk cracked"
# The rows of the tests use none of the first line's words, so trimming has tokens to drop and ids to shift.
WORDS = (
    "the and is it in on an at as be by do go he if no of or so to up we "
    "refund money late slow broken cracked faulty please parcel my from Oslo Lima Rome lamp rug desk"
)
LETTERS = string.ascii_letters + string.digits + string.punctuation
# Of a generator, only the logits after each of the last few tokens are kept.
LAST_POSITIONS = 3

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = SIZES | {"max_position_embeddings": 96}
DECODER = SIZES | {"num_key_value_heads": 2, "max_position_embeddings": 256, "tie_word_embeddings": True}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
# 48 is not a multiple of a q8_0 block, and 256 is one of a q4_k block.
LLAMA3 = {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": False, "intermediate_size": 48}
CONFIGS: dict[str, dict[str, Any]] = {
    "llama": DECODER,
    "llama3": DECODER | LLAMA3,
    "mistral": DECODER | {"sliding_window": None, "intermediate_size": 256},
    "qwen2": DECODER,
    "qwen3": DECODER | {"head_dim": 16},
    "bert": ENCODER,
    "distilbert": {"dim": 32, "hidden_dim": 64, "n_layers": 2, "n_heads": 4, "max_position_embeddings": 96},
    "roberta": ENCODER | {"type_vocab_size": 1},
    "xlm-roberta": ENCODER | {"type_vocab_size": 1},
    "mpnet": ENCODER,
    "modernbert": ENCODER | {"local_attention": 8, "classifier_pooling": "mean"},
}
HEADS = {
    "generate": ("AutoModelForCausalLM", []),
    "label": ("AutoModelForSequenceClassification", ["broken", "late", "refund"]),
    "labels": ("AutoModelForSequenceClassification", ["broken", "late"]),
    "tags": ("AutoModelForTokenClassification", ["O", "B-city", "I-city", "B-item", "I-item"]),
}


def merged(alphabet: list[str], space: str) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """A BPE vocabulary and the merges that build each word after a space, a letter at a time."""
    tokens = list(alphabet)
    merges = []
    for word in WORDS.split():
        start = space
        for letter in word:
            if start + letter not in tokens:
                tokens.append(start + letter)
                merges.append((start, letter))
            start += letter
    return {token: number for number, token in enumerate(tokens)}, merges


def splitter(digits: str) -> pre_tokenizers.PreTokenizer:
    pattern = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def byte_level(family: str, control: list[str]) -> Tokenizer:
    vocab, merges = merged(control + sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġ")
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=family == "llama3"))
    steps = []
    if family == "llama":
        steps.append(pre_tokenizers.Digits(individual_digits=True))
    elif family == "llama3":
        steps.append(splitter(r"\p{N}{1,3}"))
    elif family.startswith("qwen"):
        steps.append(splitter(r"\p{N}"))
    use_regex = family in ["llama", "roberta", "modernbert"]
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def character_level(control: list[str]) -> Tokenizer:
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    vocab, merges = merged([*control, *fallback, *LETTERS, "▁"], "▁")
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return tokenizer


def word_piece(control: list[str]) -> Tokenizer:
    letters = sorted(set(LETTERS.lower()))
    tokens = control + letters + [f"##{letter}" for letter in letters] + WORDS.lower().split()
    vocab = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def unigram(control: list[str]) -> Tokenizer:
    pieces = [f"▁{word}" for word in WORDS.split()] + [*LETTERS, "▁"]
    scored = [(piece, -3 - rank / 64) for rank, piece in enumerate(pieces)]
    tokenizer = Tokenizer(models.Unigram([(token, 0.0) for token in control] + scored, unk_id=3))
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer


def tokenizer_of(family: str) -> tuple[Tokenizer, dict[str, int]]:
    """A tokenizer of the family's scheme, and the ids that its config names."""
    if family in ["bert", "distilbert"]:
        control = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
        ids = {"pad_token_id": 0}
        tokenizer = word_piece(control)
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    elif family == "mpnet":
        control = ["<s>", "<pad>", "</s>", "[UNK]"]
        ids = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
        tokenizer = word_piece(control)
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    elif family in ["roberta", "xlm-roberta", "modernbert"]:
        control = ["<s>", "<pad>", "</s>", "<unk>"]
        ids = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
        if family == "modernbert":
            ids |= {"cls_token_id": 0, "sep_token_id": 2}
        tokenizer = unigram(control) if family == "xlm-roberta" else byte_level(family, control)
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    elif family in ["llama3", "mistral"]:
        control = ["<unk>", "<s>", "</s>"]
        ids = {"bos_token_id": 1, "eos_token_id": 2}
        tokenizer = character_level(control) if family == "mistral" else byte_level(family, control)
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    else:
        control = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
        ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        tokenizer = byte_level(family, control)
    tokenizer.add_special_tokens(control)
    return tokenizer, ids


def random_model(family: str, head: str, settings: dict[str, Any]) -> transformers.PreTrainedModel:
    loader, labels = HEADS[head]
    settings = CONFIGS[family] | settings
    if labels:
        settings["id2label"] = dict(enumerate(labels))
    if head == "labels":
        settings["problem_type"] = "multi_label_classification"
    config = transformers.AutoConfig.for_model(family.replace("llama3", "llama"), **settings)
    torch.manual_seed(0)
    model = getattr(transformers, loader).from_config(config)
    # Transformers starts biases at 0, norms at 1 and the rest so small that a mistake would not show.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model


def record(name: str) -> None:
    family, head = name.rsplit("-", 1)
    folder = FOLDER / name
    if folder.exists():
        return
    tokenizer, special_ids = tokenizer_of(family)
    model = random_model(family, head, special_ids | {"vocab_size": tokenizer.get_vocab_size()})
    # bf16 halves the files. The logits are those of the stored weights, computed in f32.
    model.to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)

    stored = type(model).from_pretrained(folder, dtype=torch.float32).eval()
    ids = tokenizer.encode(TEXT).ids
    with torch.no_grad():
        logits = stored(torch.tensor([ids])).logits[0]
    if head == "generate":
        logits = logits[-LAST_POSITIONS:]
    rows = [[round(logit, 6) for logit in row] for row in torch.atleast_2d(logits).tolist()]
    expected = {"text": TEXT, "ids": ids, "logits": rows}
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(f"name checkpoints as FAMILY-HEAD; families: {list(CONFIGS)}; heads: {list(HEADS)}")
    for checkpoint in sys.argv[1:]:
        record(checkpoint)
