# /// script
# dependencies = ["gguf", "huggingface_hub", "ml_dtypes", "safetensors"]
# ///
"""Download IBM's granite-4.0-350m (Apache 2.0), and write it in llama.cpp's format: convert.py FILE.gguf

llama.cpp's own converter needs PyTorch, which is several times the size of this model.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (NumPy reads bfloat16 only once this is imported)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

MODEL = "ibm-granite/granite-4.0-350m"
SETTINGS = {  # by their names in GGUFWriter and in the checkpoint
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "shared_intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "rope_freq_base": "rope_theta",
    "layer_norm_rms_eps": "rms_norm_eps",
    "attention_scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
TENSORS = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "output_linear": "ffn_down",
}


def tensors(folder, head_size):
    for name, stored in load_file(folder / "model.safetensors").items():
        path, weights = name.split("."), stored.astype(np.float32)
        layer, part = f"blk.{path[2]}." if path[1] == "layers" else "", path[-2]
        if part == "input_linear":
            yield from zip((f"{layer}ffn_gate", f"{layer}ffn_up"), np.split(weights, 2), strict=True)
            continue
        if part in ("q_proj", "k_proj"):  # rotary embeddings pair a head's halves there, and its neighbours here
            weights = weights[np.arange(len(weights)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1).ravel()]
        yield layer + TENSORS[part], weights


def add_vocabulary(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    special = {token["content"]: token["special"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.USER_DEFINED, None: gguf.TokenType.NORMAL}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(tokens)
    writer.add_token_types([int(kinds[special.get(token)]) for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def convert(target):
    folder = Path(snapshot_download(MODEL))
    config = json.loads((folder / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(partial := target.with_suffix(".partial"), "granite")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_rope_dimension_count(head_size)
    for ours, theirs in SETTINGS.items():
        getattr(writer, f"add_{ours}")(config[theirs])
    add_vocabulary(writer, folder)
    for name, weights in tensors(folder, head_size):
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim > 1 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(f"{name}.weight", gguf.quants.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(target)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
