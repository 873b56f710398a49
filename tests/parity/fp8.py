"""The casts to FP8 against PyTorch's, and a folder with block scales against transformers."""

import json
import random

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from scripts.jobs import LOCKSTEP, ROOT, execute, scratch_folder, write_json, write_json_lines
from tests.parity.reference import Case, documents_filling, mean_loss, save_initial_model

TOLERANCE = 1e-5
BLOCK = 16
SHAPE = {"vocab_size": 263, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
CASE = Case(SHAPE | {"num_attention_heads": 4, "num_key_value_heads": 2})


def casts_agree(dtype):
    """A unit test holds Lockstep's codes to this digest. Like torchao, it clamps first."""
    values = torch.arange(1 << 16, dtype=torch.int32).to(torch.int16).view(torch.bfloat16)
    largest = torch.finfo(dtype).max
    codes = values[~values.isnan()].float().clamp(-largest, largest).to(dtype).view(torch.uint8)
    digest = 0
    for code in codes.tolist():
        digest = (digest * 257 + code) % 2**32
    print(f"{dtype}: the codes of {len(codes)} bf16 values have the digest {digest}")
    return f" {digest}U)" in (ROOT / "tests/core/fp8_test.cpp").read_text()


def store_in_blocks(model):
    tensors = load_file(model / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        rows, cols = tensors[name].shape
        blocks = tensors[name].reshape(rows // BLOCK, BLOCK, cols // BLOCK, BLOCK)
        scales = blocks.abs().amax((1, 3), keepdim=True) / 448
        tensors[name] = (blocks / scales).reshape(rows, cols).to(torch.float8_e4m3fn)
        tensors[name + "_scale_inv"] = scales[:, 0, :, 0].contiguous()
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    config = json.loads((model / "config.json").read_text())
    quantization = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [BLOCK, BLOCK]}
    write_json(model / "config.json", config | {"quantization_config": quantization})


def folder_agrees():
    with scratch_folder() as folder:
        model, data = folder / "model", folder / "valid.jsonl"
        save_initial_model(CASE, model)
        store_in_blocks(model)
        documents = documents_filling(CASE, 4, random.Random(0))
        write_json_lines(data, documents)
        command = [str(LOCKSTEP), "eval", str(model), "--data", str(data)]
        ours = json.loads(execute([*command, "--set", "run.device=cpu"], 1).output)["loss"]
        loaded = AutoModelForCausalLM.from_pretrained(
            model,
            dtype=torch.float32,
            quantization_config=transformers.FineGrainedFP8Config(dequantize=True),
        )
        theirs = mean_loss(loaded, documents).item()
    print(f"a folder with block scales: loss {ours:.7f}, and {theirs:.7f} in transformers")
    return abs(ours / theirs - 1) <= TOLERANCE


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    passed = [casts_agree(torch.float8_e4m3fn), casts_agree(torch.float8_e5m2), folder_agrees()]
    print(f"\n{passed.count(True)} passed, {passed.count(False)} failed")
    raise SystemExit(0 if all(passed) else 1)
