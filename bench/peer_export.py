"""The usual chain's files, from a Transformers folder: ONNX through `quantize_dynamic`, and GGUF q8_0."""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, DynamicCache

from peer_pooling import MeanPooled


class WithCache(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, past: list[torch.Tensor]
    ) -> Any:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(ids, mask, positions, cache).logits
        return logits, *(held for layer in cache.layers for held in (layer.keys, layer.values))


def to_onnx(model: Any, example: tuple[Any, ...], shapes: Any, names: list[str], folder: Path) -> None:
    torch.onnx.export(
        model.eval(),
        example,
        folder / "float.onnx",
        input_names=names,
        dynamic_shapes=shapes,
        external_data=False,
        verbose=False,
    )
    # The quantizer infers the shapes again, and stumbles over those that the exporter left.
    graph = onnx.load(folder / "float.onnx")
    del graph.graph.value_info[:]
    quantize_dynamic(
        graph, folder / "model.onnx", per_channel=True, reduce_range=True, weight_type=QuantType.QInt8
    )


def to_gguf(model: Any, folder: Path) -> None:
    config = model.config
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"].items(), key=lambda entry: entry[1])
    control = len(tokenizer["added_tokens"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([3 if number < control else 1 for _, number in tokens])
    writer.add_token_merges([" ".join(merge) for merge in tokenizer["model"]["merges"]])
    writer.add_eos_token_id(config.eos_token_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        target = str(names.get_name(name, [".weight"]))
        if "q_proj" in name or "k_proj" in name:
            weight = (
                weight.reshape(-1, 2, config.head_dim // 2, weight.shape[1])
                .swapaxes(1, 2)
                .reshape(weight.shape)
            )
        if weight.ndim == 1:
            writer.add_tensor(target, weight)
        else:
            writer.add_tensor(target, gguf.quantize(weight, q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


def main(head: str, folder: Path) -> None:
    ids = torch.ones((1, 5), dtype=torch.int64)
    free = torch.export.Dim.DYNAMIC
    if head == "label":
        pools_mean = json.loads((folder / "config.json").read_text())["architectures"] == ["MeanPooled"]
        classifier: Any = MeanPooled if pools_mean else AutoModelForSequenceClassification
        model = classifier.from_pretrained(folder)
        to_onnx(model, (ids, ids.clone()), ({1: free}, {1: free}), ["input_ids", "attention_mask"], folder)
        return
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    to_gguf(model, folder)
    # A tied head would stay in float. As a matrix of its own, with other bytes, it is quantized.
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach() * 1.0001)
    past = [torch.zeros(1, model.config.num_key_value_heads, 3, model.config.head_dim) for _ in range(4)]
    example = (ids, torch.ones((1, 8), dtype=torch.int64), torch.arange(3, 8)[None], past)
    names = ["input_ids", "attention_mask", "position_ids", *(f"past{number}" for number in range(4))]
    to_onnx(WithCache(model), example, ({1: free}, {1: free}, {1: free}, [{2: free}] * 4), names, folder)
    graph = onnx.load(folder / "model.onnx").graph
    left = [
        one.name
        for one in graph.initializer
        if one.data_type == onnx.TensorProto.FLOAT and len(one.raw_data) > 1 << 20
    ]
    assert not left, f"{left} were not quantized, which would be unfair to the peer"


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
