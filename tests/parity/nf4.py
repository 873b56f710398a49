"""NF4's codes against bitsandbytes', its folders against transformers, and QLoRA against PEFT."""

import json
import random

import bitsandbytes
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from scripts.jobs import (
    LOCKSTEP,
    ROOT,
    execute,
    scratch_folder,
    train,
    write_json,
    write_json_lines,
)
from tests.parity.reference import Case, documents_filling, mean_loss, save_initial_model

TOLERANCE = 1e-5
LLAMA = {"vocab_size": 263, "hidden_size": 128, "intermediate_size": 200, "num_hidden_layers": 2}
CASES = {
    "llama": Case(
        LLAMA | {"num_attention_heads": 4, "num_key_value_heads": 2}, stored_as=torch.bfloat16
    ),
    "gpt2": Case(
        {"vocab_size": 263, "n_embd": 64, "n_head": 4, "n_layer": 2, "n_positions": 35}, "gpt2"
    ),
}
FORMATS = {
    "nf4": {"bnb_4bit_quant_type": "nf4"},
    "nf4, double": {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
    "fp4 in bf16": {"bnb_4bit_quant_type": "fp4", "bnb_4bit_quant_storage": torch.bfloat16},
}


def codes_agree():
    """A unit test holds Lockstep's codes and scales of the same values to this digest."""
    values = (torch.arange(1 << 18) ** 2 % 100_003 - 50_001).float() / 7
    levels = bitsandbytes.functional.get_4bit_type("nf4", "cpu")
    middles = (levels[:-1] + levels[1:]) / 2
    around = [middles.nextafter(torch.tensor(-1.0)), middles, middles.nextafter(torch.tensor(1.0))]
    values[:64] = 0
    values[0], values[3:48] = -1, torch.stack(around, 1).flatten()
    values = torch.cat([values, torch.zeros(64)])
    codes, state = bitsandbytes.functional.quantize_4bit(values, blocksize=64, quant_type="nf4")
    words = torch.cat([state.absmax.view(torch.int32)[:, None], codes.view(-1, 32).int()], 1)
    digest = 0
    for word in words.flatten().tolist():
        digest = (digest * 257 + word) % 2**32
    print(f"the codes and scales of {len(values)} values have the digest {digest}")
    return f" {digest}U)" in (ROOT / "tests/autograd/nf4_test.cpp").read_text()


def load(folder, **settings):
    if settings:
        settings = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True, **settings)}
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **settings)
    for layer in model.modules():
        if isinstance(layer, bitsandbytes.nn.Linear4bit):
            layer.compute_dtype = torch.float32
            # Some processors would otherwise get a kernel that computes in bf16.
            layer.support_avx512bf16_for_cpu = False
    return model


class Comparison:
    def __init__(self, family, folder):
        self.family, self.folder, self.base = family, folder, folder / "base"
        self.documents = documents_filling(CASES[family], 4, random.Random(0))
        save_initial_model(CASES[family], self.base)
        write_json_lines(folder / "data.jsonl", self.documents)

    def same_loss(self, name, ours, theirs, *flags):
        command = [str(LOCKSTEP), "eval", str(ours), "--data", str(self.folder / "data.jsonl")]
        found = json.loads(execute([*command, "--set", "run.device=cpu", *flags], 1).output)["loss"]
        with torch.no_grad():
            expected = mean_loss(theirs.eval(), self.documents).item()
        print(f"{self.family}, {name}: loss {found:.7f}, and {expected:.7f} in transformers")
        return abs(found / expected - 1) <= TOLERANCE

    def folders(self):
        for name, settings in FORMATS.items():
            model = load(self.base, **settings)
            model.save_pretrained(self.folder / name)
            yield self.same_loss(f"a folder in {name}", self.folder / name, model)

    def qlora(self, name, settings):
        config = {
            "model": {"init_from": "base", "quantize": "nf4"},
            "lora": {"rank": 4},
            "data": {"train": ["data.jsonl"], "seq_len": 33},
            "train": {"steps": 5, "global_batch": 2, "precision": "fp32"},
            "optim": {"lr": 1e-2},
        }
        write_json(self.folder / "config.yaml", config)
        train(self.folder / "config.yaml", self.folder / name, settings)
        return self.folder / name

    def adapters(self):
        quantized = ["--set", "model.quantize=nf4"]
        run = self.qlora("run", {})
        model = PeftModel.from_pretrained(load(self.base, **FORMATS["nf4"]), run / "adapter")
        yield self.same_loss("a QLoRA run's adapter in PEFT", run, model)

        targets = ["c_attn", "c_fc"] if self.family == "gpt2" else ["v_proj", "down_proj"]
        patterns = {"rank_pattern": {targets[1]: 5}, "layers_to_transform": [1]}
        config = LoraConfig(r=3, target_modules=targets, init_lora_weights=False, **patterns)
        model = get_peft_model(load(self.base, **FORMATS["nf4"]), config)
        model.save_pretrained(self.folder / "peft")
        yield self.same_loss("PEFT's QLoRA adapter", self.folder / "peft", model, *quantized)

    def written_base(self):
        """With another norm the base is no longer the folder's, so the adapter brings its own."""
        run = self.qlora("changed", {"model.rms_norm_eps": 1e-4})
        base = run / "adapter/base_model"
        model = PeftModel.from_pretrained(load(base), run / "adapter")
        yield self.same_loss("an adapter with its own base", run, model)
        ours, theirs = (load_file(f / "model.safetensors") for f in (base, self.folder / "nf4"))
        names = [name for name in theirs if name + ".absmax" in theirs]
        names += [name + ".absmax" for name in names]
        equal = [torch.equal(ours[name], theirs[name]) for name in names]
        print(f"{self.family}: {sum(equal)} of {len(equal)} tensors of codes and scales are equal")
        yield len(equal) > 0 and all(equal)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    passed = [codes_agree()]
    for family in CASES:
        with scratch_folder() as folder:
            comparison = Comparison(family, folder)
            passed += [*comparison.folders(), *comparison.adapters(), *comparison.written_base()]
    print(f"\n{passed.count(True)} passed, {passed.count(False)} failed")
    raise SystemExit(0 if all(passed) else 1)
