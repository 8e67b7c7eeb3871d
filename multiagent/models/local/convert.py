"""Convert SmolLM2 or SmolLM3 safetensors to a quantized GGUF file, one tensor at a time."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from multiagent.records.base import Json

TENSOR_TYPES = {"BF16": TensorType.BF16, "F16": TensorType.F16, "F32": TensorType.F32}
MIN_Q4_PARAMETER_COUNT = 1_000_000_000  # below this, 4 bits cost too much accuracy and save little time


@dataclass(frozen=True, slots=True)
class ModelFamily:
    architecture: gguf.MODEL_ARCH
    pre_tokenizer: str  # llama.cpp's name for the splitting rules of tokenizer.json


# Keyed by `model_type` in config.json and the pre-tokenizer steps in tokenizer.json.
MODEL_FAMILIES = {
    ("llama", "Digits", "ByteLevel"): ModelFamily(gguf.MODEL_ARCH.LLAMA, "smollm"),
    ("smollm3", "Split", "ByteLevel"): ModelFamily(gguf.MODEL_ARCH.SMOLLM3, "llama-bpe"),
}


def find_model_family(config: Json, tokenizer: Json) -> ModelFamily | None:
    """Return None for a model that needs llama.cpp's own converter."""
    if config.get("rope_scaling"):
        return None
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
    return MODEL_FAMILIES.get((config.get("model_type", ""), *(step["type"] for step in steps)))


def convert_model(source_directory: Path, config: Json, family: ModelFamily, output_path: Path) -> None:
    tensors = list(_iter_tensors(source_directory))
    is_small = sum(np.prod(shape) for _, shape, _, _ in tensors) < MIN_Q4_PARAMETER_COUNT
    tensor_names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(output_path, gguf.MODEL_ARCH_NAMES[family.architecture])
    _write_hyperparameters(writer, config)
    _write_tokenizer(writer, source_directory, family)
    console = Console(stderr=True)
    for source_name, shape, source_type, data in track(tensors, "Quantizing the model (once)", console=console):
        name = tensor_names.get_name(source_name, try_suffixes=(".weight", ".bias")) or source_name
        weights = gguf.dequantize(data, source_type).reshape(shape)
        if ".attn_q." in name:
            weights = _interleave_rows(weights, config["num_attention_heads"])
        elif ".attn_k." in name:
            weights = _interleave_rows(weights, config["num_key_value_heads"])
        if weights.ndim == 1:
            tensor_type = TensorType.F32
        else:
            tensor_type = TensorType.Q4_0 if name.startswith("blk.") and not is_small else TensorType.Q8_0
        writer.add_tensor(name, gguf.quantize(weights, tensor_type), raw_dtype=tensor_type)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _iter_tensors(directory: Path) -> Iterator[tuple[str, list[int], TensorType, NDArray[np.uint8]]]:
    """Yield each tensor's name, shape, type and bytes. The safetensors package cannot give bfloat16 to numpy."""
    for path in sorted(directory.glob("model*.safetensors")):
        file = np.memmap(path, mode="r")
        data_offset = 8 + int.from_bytes(file[:8].tobytes(), "little")
        for name, entry in json.loads(file[8:data_offset].tobytes()).items():
            if name != "__metadata__":
                start, end = (data_offset + offset for offset in entry["data_offsets"])
                yield name, entry["shape"], TENSOR_TYPES[entry["dtype"]], np.asarray(file[start:end])


def _interleave_rows(weights: NDArray[Any], head_count: int) -> NDArray[Any]:
    """llama.cpp's RoPE pairs adjacent rows of a head, where transformers pairs its two halves."""
    return weights.reshape(head_count, 2, -1, *weights.shape[1:]).swapaxes(1, 2).reshape(weights.shape)


def _write_hyperparameters(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def _write_tokenizer(writer: gguf.GGUFWriter, directory: Path, family: ModelFamily) -> None:
    tokenizer = json.loads((directory / "tokenizer.json").read_bytes())
    added_tokens = tokenizer["added_tokens"]
    token_ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added_tokens}
    token_types = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in added_tokens
    }
    tokens = sorted(token_ids, key=token_ids.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(family.pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([token_types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(directory, load_merges=True).add_to_gguf(writer, quiet=True)
