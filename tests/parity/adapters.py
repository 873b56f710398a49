"""Adapters both ways: Lockstep reads what PEFT writes, and PEFT what Lockstep writes."""

import argparse
import json
import re
import warnings
from dataclasses import replace

import torch
import transformers
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model

from scripts.jobs import LOCKSTEP, execute, scratch_folder
from tests.parity.families import FAMILIES, TOLERANCE, relative, run, write_job
from tests.parity.reference import load, mean_loss, save_initial_model

UNTIED = FAMILIES["llama"].case
TIED = FAMILIES["qwen2"].case
GPT2 = FAMILIES["gpt2"].case
LATENT = FAMILIES["deepseek_v3"].case
FUSED = FAMILIES["phi3"].case
MULTIMODAL = replace(FAMILIES["gemma3_text"].case, multimodal=True)
TABLES = ["embed_tokens", "lm_head"]
EXPERTS = ["gate_proj", "up_proj", "down_proj"]
ROWS = [7, 3, 4, 200]
BOTH_ROWS = {"embed_tokens": ROWS, "lm_head": [5, 9]}
KEEP_TIE = {"ensure_weight_tying": True}

# A model, the fields of LoraConfig, and the rows that its tables are resized to.
FROM_PEFT = {
    "all-linear": (LATENT, {"target_modules": "all-linear"}),
    "phi3": (FUSED, {"target_modules": "all-linear"}),
    "gemma3": (MULTIMODAL, {"target_modules": ["q_proj", "down_proj"]}),
    "gpt2, rslora": (GPT2, {"target_modules": ["c_attn", "c_proj"], "use_rslora": True}),
    "gpt2, dora, biases": (GPT2, {"use_dora": True, "bias": "all"}),
    "gpt2, saved": (GPT2, {"modules_to_save": ["wte", "ln_f", "c_fc"]}),
    "patterns": (
        UNTIED,
        {"target_modules": r".*\.(q|up)_proj", "rank_pattern": {"1.mlp.up_proj": 5}}
        | {"alpha_pattern": {"layers.0.*": 2, "q_proj": 11}},
    ),
    "one layer": (UNTIED, {"target_modules": ["v_proj"], "layers_to_transform": [1]}),
    "dora": (UNTIED, {"use_dora": True, "bias": "lora_only"}),
    "tables adapted": (UNTIED, {"target_modules": TABLES}),
    "tied tables adapted": (TIED, {"target_modules": TABLES}),
    "tied tables adapted, kept": (TIED, {"target_modules": TABLES} | KEEP_TIE),
    "tied, head saved": (TIED, {"modules_to_save": ["lm_head", "norm"]}),
    "tied, both saved": (TIED, {"modules_to_save": TABLES}),
    "tied, both saved, kept": (TIED, {"modules_to_save": TABLES} | KEEP_TIE),
    "rows": (UNTIED, {"trainable_token_indices": ROWS}),
    "rows of both": (UNTIED, {"trainable_token_indices": BOTH_ROWS}),
    "tied rows": (TIED, {"trainable_token_indices": ROWS}),
    "tied, other rows": (TIED, {"trainable_token_indices": BOTH_ROWS}),
    "resized": (TIED, {}, 270),
    "resized, saved": (UNTIED, {"modules_to_save": TABLES}, 270),
    "resized, tied rows": (TIED, {"trainable_token_indices": [263, 264]}, 265),
}

# A model, the keys of lora, and other settings.
FOR_PEFT = {
    "rows": (UNTIED, {"trainable_token_indices": ROWS, "dropout": 0.2}, {}),
    "tied rows": (TIED, {"trainable_token_indices": ROWS}, {}),
    "gpt2, rows": (GPT2, {"trainable_token_indices": ROWS, "modules_to_save": ["wpe"]}, {}),
    "gpt2, saved": (GPT2, {"modules_to_save": ["wte", "ln_1", "c_attn"]}, {}),
    "saved": (UNTIED, {"modules_to_save": [*TABLES, "norm", "layers.1.mlp"]}, {}),
    "head saved, rows": (UNTIED, {"modules_to_save": "lm_head", "trainable_token_indices": 7}, {}),
    "tied, saved": (TIED, {"modules_to_save": ["lm_head", "input_layernorm"]}, {}),
    "grown": (UNTIED, {}, {"model.vocab_size": 266}),
    "tied, grown": (TIED, {}, {"model.vocab_size": 266}),
    "shared experts": (FAMILIES["qwen2_moe"].case, {}, {}),
    "routed experts": (FAMILIES["deepseek_v3, sparse"].case, {"targets": EXPERTS}, {}),
    "mixtral's experts": (FAMILIES["mixtral"].case, {"targets": ["w1", "w2", "w3"]}, {}),
    "router saved": (FAMILIES["olmoe"].case, {"modules_to_save": ["gate"]}, {}),
    "gemma3": (MULTIMODAL, {}, {}),
    "gemma3, rows": (MULTIMODAL, {"trainable_token_indices": ROWS}, {}),
    "other RoPE": (replace(TIED, rope_theta=100.0), {}, {"model.rope_theta": 20}),
}


def resized(model, rows):
    if rows:
        model.resize_token_embeddings(rows, mean_resizing=False)
    return model


def lockstep_loss(folder, model):
    command = [str(LOCKSTEP), "eval", str(model), "--data", str(folder / "rows.jsonl")]
    return json.loads(execute([*command, "--set", "run.device=cpu"], 1).output)["loss"]


def write_model_and_job(folder, case):
    save_initial_model(case, folder / "model")
    return write_job(folder, case, {"init_from": "model"})


def read_from_peft(folder, case, fields, rows=None):
    documents = write_model_and_job(folder, case)
    config = LoraConfig(**{"r": 3, "lora_alpha": 7, "task_type": "CAUSAL_LM"} | fields)
    model = get_peft_model(resized(load(folder / "model"), rows), config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder / "adapter")
    loss = mean_loss(model, documents)
    assert relative(mean_loss(load(folder / "model"), documents).item(), loss) > 2 * TOLERANCE
    return relative(lockstep_loss(folder, folder / "adapter"), loss)


def write_for_peft(folder, case, lora, settings):
    documents = write_model_and_job(folder, case)
    training = {"lora": {"rank": 3} | lora, "train.steps": 3, "optim.eps": 1e-8, "optim.lr": 0.03}
    trained = run(folder, "1 rank", training | settings)["valid_loss"]
    adapter = folder / "run" / "adapter"
    base = load(PeftConfig.from_pretrained(adapter).base_model_name_or_path)
    model = PeftModel.from_pretrained(resized(base, settings.get("model.vocab_size")), adapter)
    return max(
        relative(trained, mean_loss(model.eval(), documents)),
        relative(trained, mean_loss(load(folder / "run" / "model"), documents)),
        relative(lockstep_loss(folder, adapter), torch.tensor(trained)),
    )


def main(only=""):
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    print(f"The relative difference of the loss, at most {TOLERANCE:.0e} to pass.\n")
    passed = []
    for way, check, cases in (
        ("from PEFT", read_from_peft, FROM_PEFT),
        ("for PEFT", write_for_peft, FOR_PEFT),
    ):
        for name, arguments in cases.items():
            if not re.search(only, f"{way}: {name}"):
                continue
            with scratch_folder() as folder:
                found = check(folder, *arguments)
            passed.append(found <= TOLERANCE)
            print(f"{way:12}{name:30}{found:9.1e}{'' if passed[-1] else '  FAILED'}", flush=True)
    print(f"\n{passed.count(True)} passed, {passed.count(False)} failed")
    if not passed or not all(passed):
        raise SystemExit(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regex for 'from PEFT: case'")
    main(parser.parse_args().only)
