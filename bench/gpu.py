"""On a GPU: the toolkit's losses against the CPU's, and its training speed beside PyTorch's (bf16, eager).

It needs PyTorch and the binary, and no network. `make gpu-pack` packs it.
With --small it proves itself on lavapipe.
"""

import argparse
import json
import random
import string
import struct
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

TEXT_BYTES = 48
BATCH = 32
LABELS = "abcdefgh"


@dataclass
class Shape:
    model_type: str
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    num_hidden_layers: int = 4
    vocab_size: int = 8192


def weights(shape: Shape) -> dict[str, torch.Tensor]:
    width = shape.hidden_size
    inner = shape.intermediate_size
    size = shape.head_dim
    queries = shape.num_attention_heads * size
    keys = shape.num_key_value_heads * size
    layer = {
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    norms = {"input_layernorm": width, "post_attention_layernorm": width}
    if shape.model_type == "qwen3":
        norms |= {"self_attn.q_norm": size, "self_attn.k_norm": size}
    tensors = {"embed_tokens": torch.randn(shape.vocab_size, width) * 0.02, "norm": torch.ones(width)}
    for number in range(shape.num_hidden_layers):
        tensors |= {f"layers.{number}.{name}": torch.randn(sizes) * 0.02 for name, sizes in layer.items()}
        tensors |= {f"layers.{number}.{name}": torch.ones(length) for name, length in norms.items()}
    return tensors


def write_base(folder: Path, shape: Shape, tensors: dict[str, torch.Tensor]) -> None:
    """The tokenizer has no merges, so that a text takes one token for each byte."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(vars(shape) | {"tie_word_embeddings": True}))
    bytes_as_text = [chr(code) for code in [*range(33, 127), *range(161, 173), *range(174, 324)]]
    tokens = bytes_as_text + [f"spare{number}" for number in range(shape.vocab_size - 258)]
    splitter = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    model = {"type": "BPE", "vocab": {token: number for number, token in enumerate(tokens)}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"pre_tokenizer": splitter, "model": model}))
    header = {}
    start = 0
    for name, tensor in tensors.items():
        header[f"model.{name}.weight"] = {
            "dtype": "F32",
            "shape": tensor.shape,
            "data_offsets": [start, start + tensor.nbytes],
        }
        start += tensor.nbytes
    spelled = json.dumps(header).encode()
    data = b"".join(tensor.numpy().tobytes() for tensor in tensors.values())
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(spelled)) + spelled + data)


def ours(toolkit: Path, folder: Path, steps: int, settings: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The history and the report of two epochs. The first compiles the kernels."""
    draw = random.Random(0)
    for name, count in [("train", steps * BATCH), ("validation", 1)]:
        rows = (
            {"text": "".join(draw.choices(string.ascii_letters, k=TEXT_BYTES)), "label": draw.choice(LABELS)}
            for _ in range(count)
        )
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "recipe.toml").write_text(
        "tasks.t = { kind = 'classify', train = 'train', validation = 'validation' }\n"
        "[models.m]\ntask = 't'\nbase = 'base'\nformats = ['raw']\nvocabulary = 'full'\n"
        f"train = {{ epochs = 2, batch_size = {BATCH}, learning_rate = 1e-4, {settings} }}"
    )
    command = [str(toolkit), "phase", "train", "--recipe", "recipe.toml", "--json"]
    output = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    trained = Path(json.loads(output)["steps"][1]["path"])
    history = json.loads((trained / "history.json").read_text())
    report = json.loads((trained / "report.json").read_text())
    return history, report


def gap_to_the_cpu(toolkit: Path, folder: Path) -> float:
    """The largest relative difference among four steps' losses."""
    cpu, _ = ours(toolkit, folder, 2, "device = 'cpu'")
    gpu, _ = ours(toolkit, folder, 2, "device = 'gpu'")
    return float(max(abs(a - b) / a for a, b in zip(cpu["losses"], gpu["losses"], strict=True)))


def peer_rows_per_second(shape: Shape, tensors: dict[str, torch.Tensor], steps: int) -> float:
    """The same sequences and targets, with logits only where there is a target."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    length = TEXT_BYTES + len("Text: \nAnswer:\n") + 1
    own = {name: tensor.to(device).requires_grad_() for name, tensor in tensors.items()}
    optimizer = torch.optim.AdamW(own.values(), 1e-4, fused=True)
    frequencies = 1e4 ** -torch.arange(0, 1, 2 / shape.head_dim)
    angles = torch.outer(torch.arange(length), frequencies).repeat(1, 2).to(device)
    cos = angles.cos()
    sin = angles.sin()

    def norm(hidden: torch.Tensor, name: str) -> torch.Tensor:
        if name not in own:
            return hidden
        return functional.rms_norm(hidden.float(), hidden.shape[-1:], own[name], 1e-6)

    def heads(hidden: torch.Tensor, name: str) -> torch.Tensor:
        projected = functional.linear(hidden, own[f"{name}_proj"]).unflatten(-1, (-1, shape.head_dim))
        split = norm(projected, f"{name}_norm").transpose(1, 2)
        first, second = split.chunk(2, -1)
        return split if name.endswith("v") else split * cos + torch.cat([-second, first], -1) * sin

    def loss(ids: torch.Tensor) -> torch.Tensor:
        hidden = functional.embedding(ids, own["embed_tokens"])
        for number in range(shape.num_hidden_layers):
            layer = f"layers.{number}"
            normed = norm(hidden, f"{layer}.input_layernorm")
            queries = heads(normed, f"{layer}.self_attn.q")
            keys = heads(normed, f"{layer}.self_attn.k")
            values = heads(normed, f"{layer}.self_attn.v")
            mixed = functional.scaled_dot_product_attention(
                queries, keys, values, is_causal=True, enable_gqa=True
            )
            hidden = hidden + functional.linear(
                mixed.transpose(1, 2).flatten(2), own[f"{layer}.self_attn.o_proj"]
            )
            normed = norm(hidden, f"{layer}.post_attention_layernorm")
            gate = functional.linear(normed, own[f"{layer}.mlp.gate_proj"])
            up = functional.linear(normed, own[f"{layer}.mlp.up_proj"])
            hidden = hidden + functional.linear(functional.silu(gate) * up, own[f"{layer}.mlp.down_proj"])
        logits = functional.linear(norm(hidden[:, -2:], "norm"), own["embed_tokens"])
        return functional.cross_entropy(logits.flatten(0, 1), ids[:, -2:].flatten())

    for _ in range(2):
        began = time.perf_counter()
        for _ in range(steps):
            with torch.autocast(device, torch.bfloat16):
                last = loss(torch.randint(256, (BATCH, length), device=device))
            torch.autograd.backward(last)
            torch.nn.utils.clip_grad_norm_(own.values(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        last.item()
    return steps * BATCH / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("toolkit", type=Path, nargs="?", default=Path(__file__).parent / "toolkit")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    shapes = {
        "SmolLM2-135M": Shape("llama", 576, 1536, 9, 3, 64),
        "Qwen3-0.6B": Shape("qwen3", 1024, 3072, 16, 8, 128),
    }
    steps = 100
    if options.small:
        shapes = {"small": Shape("qwen3", 32, 64, 2, 1, 16, 1, 320)}
        steps = 2
    toolkit = options.toolkit.resolve()
    tensors = {name: weights(shape) for name, shape in shapes.items()}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        for name, shape in shapes.items():
            write_base(Path(scratch, name, "base"), shape, tensors[name])
        gaps = list(pool.map(lambda name: gap_to_the_cpu(toolkit, Path(scratch, name)), shapes))
        for (name, shape), gap in zip(shapes.items(), gaps, strict=True):
            history, report = ours(toolkit, Path(scratch, name), steps, "device = 'gpu', seed = 1")
            first, second = history["seconds"]
            peer = peer_rows_per_second(shape, tensors[name], steps)
            where = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
            print(f"{name}, {shape.num_hidden_layers} layers, on {report['device']} in {report['precision']}")
            print(f"  losses within {gap:.1e} of the CPU's; {first - second:.0f} s to compile the kernels")
            print(
                f"  {steps * BATCH / second:.0f} rows/s, against PyTorch's {peer:.0f} on {where}", flush=True
            )
            assert gap < (2e-3 if report["precision"] == "f32" else 2e-2), "the GPU computes something else"


if __name__ == "__main__":
    main()
