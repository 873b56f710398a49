"""Each family, RoPE scaling and LoRA against transformers and PEFT, element by element."""

import argparse
import random
import re
from dataclasses import dataclass, field, replace

import torch
import transformers
from peft import PeftModel
from safetensors.torch import load_file

from scripts.jobs import LOCKSTEP, execute, scratch_folder, train, write_json, write_json_lines
from tests.parity.reference import (
    ROWS_A_STEP,
    TINY,
    Case,
    documents_filling,
    load,
    mean_loss,
    save_initial_model,
    with_balance,
)

TOLERANCE = 1e-4
# With no memory and a huge eps, AdamW is plain descent, so a step's change shows its gradient.
EPS = 1e8
DESCENT = {
    "betas": [0, 0],
    "eps": EPS,
    "weight_decay": 0,
    "grad_clip": None,
    "schedule": "constant",
}
PROBING_RATE = 1000

GROUPED = TINY | {"num_attention_heads": 4, "num_key_value_heads": 2}
GPT2 = {"vocab_size": 263, "n_embd": 28, "n_head": 4, "n_layer": 2, "n_positions": 35}
LATENT = (
    TINY
    | {"num_attention_heads": 4, "num_key_value_heads": 4, "kv_lora_rank": 11, "q_lora_rank": 13}
    | {"qk_nope_head_dim": 5, "qk_rope_head_dim": 6, "v_head_dim": 7, "rms_norm_eps": 1e-3}
)
GEMMA = GROUPED | {"head_dim": 10, "query_pre_attn_scalar": 7, "sliding_window": 5}
PHI3 = GROUPED | {"hidden_size": 32, "max_position_embeddings": 64}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.2, 1.5],
    "long_factor": [1.1, 3.0, 7.0],
}
# The auxiliary loss is large enough to show in the routers' gradients.
SPARSE = GROUPED | {"num_experts": 6, "num_experts_per_tok": 2, "router_aux_loss_coef": 0.3}
SPARSE_QWEN = SPARSE | {"moe_intermediate_size": 13}
SPARSE_LATENT = (
    LATENT
    | {"n_routed_experts": 12, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 3}
    | {"moe_intermediate_size": 7, "n_shared_experts": 2, "first_k_dense_replace": 1}
)
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def scaled(rope, positions=64):
    shape = GROUPED | {"head_dim": 16, "max_position_embeddings": positions}
    return Case(shape, rope_theta=100.0, rope_scaling=rope)


@dataclass(frozen=True)
class Trial:
    case: Case
    lora_targets: list | None = None  # beside a trial with every projection
    settings: dict = field(default_factory=dict)
    start: Case | None = None  # the folder that Lockstep reads, if `settings` make it the case's


FAMILIES = {
    "llama": Trial(
        Case(GROUPED | {"attention_bias": True, "mlp_bias": True}), ["q_proj", "v_proj"]
    ),
    "mistral": Trial(
        Case(GROUPED | {"sliding_window": 5}, family="mistral"), ["k_proj", "up_proj"]
    ),
    "qwen2": Trial(
        Case(GROUPED | {"num_key_value_heads": 1, "tie_word_embeddings": True}, family="qwen2"),
        ["v_proj", "down_proj"],
    ),
    "qwen3": Trial(Case(GROUPED | {"head_dim": 10}, family="qwen3"), ["k_proj", "o_proj"]),
    "gpt2": Trial(Case(GPT2, family="gpt2"), ["c_attn", "mlp.c_proj"]),
    "deepseek_v3": Trial(Case(LATENT, family="deepseek_v3"), ["kv_a_proj_with_mqa", "kv_b_proj"]),
    "gemma2": Trial(
        Case(
            GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 0.4}, family="gemma2"
        ),
        ["q_proj", "gate_proj"],
    ),
    "gemma3_text": Trial(
        Case(
            GEMMA | {"num_key_value_heads": 1, "sliding_window_pattern": 2},
            family="gemma3_text",
            rope_scaling={"rope_type": "linear", "factor": 2.0},
        ),
        ["k_proj", "down_proj"],
    ),
    "phi3": Trial(
        Case(
            PHI3 | {"original_max_position_embeddings": 16, "partial_rotary_factor": 0.75},
            family="phi3",
            rope_theta=100.0,
            rope_scaling=LONGROPE,
        ),
        ["qkv_proj", "gate_up_proj"],
    ),
    # With no norm before it, attention would see only the biases beside small embeddings.
    "olmo2": Trial(
        Case(GROUPED | {"attention_bias": True, "initializer_range": 0.5}, family="olmo2"),
        ["k_proj", "o_proj"],
    ),
    "smollm3": Trial(
        Case(
            GROUPED
            | {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 6},
            family="smollm3",
        ),
        ["q_proj", "up_proj"],
    ),
    "mixtral": Trial(
        Case(SPARSE | {"intermediate_size": 13, "sliding_window": 9}, family="mixtral"),
        ["q_proj", "v_proj"],
    ),
    "qwen2_moe": Trial(
        Case(
            SPARSE_QWEN
            | {
                "shared_expert_intermediate_size": 19,
                "use_sliding_window": True,
                "sliding_window": 4,
            },
            family="qwen2_moe",
        ),
        ["q_proj", "o_proj"],
    ),
    "qwen3_moe": Trial(
        Case(
            SPARSE_QWEN
            | {
                "head_dim": 8,
                "norm_topk_prob": True,
                "num_hidden_layers": 3,
                "mlp_only_layers": [1],
            },
            family="qwen3_moe",
            names_in_memory=True,
        ),
        ["k_proj", "v_proj"],
    ),
    "olmoe": Trial(
        Case(SPARSE | {"intermediate_size": 13, "num_experts": 5, "clip_qkv": 1.2}, family="olmoe"),
        ["q_proj", "k_proj"],
    ),
    "deepseek_v3, sparse": Trial(Case(SPARSE_LATENT, family="deepseek_v3"), ["q_b_proj", "o_proj"]),
}


def saved_otherwise(name, **how):
    case = FAMILIES[name].case
    return Trial(case, start=replace(case, **how))


VARIANTS = {
    "gemma3": saved_otherwise("gemma3_text", multimodal=True),
    "gemma3, nested names": saved_otherwise("gemma3_text", multimodal=True, names_in_memory=True),
    "mixtral, stacked": saved_otherwise("mixtral", names_in_memory=True),
    "deepseek_v3, stacked": saved_otherwise("deepseek_v3, sparse", names_in_memory=True),
    "gemma2, listed layers": Trial(
        Case(
            GEMMA
            | {"layer_types": ["full_attention", "sliding_attention"], "attention_bias": True}
            | {"attn_logit_softcapping": None, "tie_word_embeddings": False},
            family="gemma2",
        )
    ),
    "phi3, window": Trial(Case(PHI3 | {"sliding_window": 7}, family="phi3")),
    "qwen2_moe, every second": Trial(
        Case(
            SPARSE_QWEN
            | {"shared_expert_intermediate_size": 8, "decoder_sparse_step": 2, "qkv_bias": False},
            family="qwen2_moe",
        )
    ),
    "qwen3, later windows": Trial(
        Case(
            GROUPED
            | {"head_dim": 8, "attention_bias": True}
            | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
            family="qwen3",
        )
    ),
    "gpt2, erf, untied": Trial(
        Case(
            GPT2 | {"activation_function": "gelu", "tie_word_embeddings": False, "n_inner": 41},
            family="gpt2",
        )
    ),
    "deepseek_v3, whole q": Trial(
        Case(
            LATENT | {"q_lora_rank": None, "rope_interleave": False, "attention_bias": True},
            family="deepseek_v3",
        )
    ),
    "deepseek_v3, yarn": Trial(
        Case(
            LATENT | {"max_position_embeddings": 64},
            family="deepseek_v3",
            rope_scaling=YARN | {"mscale": 1.0, "mscale_all_dim": 0.7},
        )
    ),
    "linear": Trial(scaled({"rope_type": "linear", "factor": 3.0})),
    # transformers has no static NTK but as a larger base.
    "ntk": Trial(
        Case(scaled({}).shape, rope_theta=100 * 3 ** (16 / 14)),
        settings={"model.rope_scaling": {"rope_type": "ntk", "factor": 3}},
        start=scaled({}),
    ),
    "dynamic": Trial(scaled({"rope_type": "dynamic", "factor": 2.0}, positions=8)),
    "yarn": Trial(scaled(YARN)),
    "yarn, tuned": Trial(
        scaled(
            YARN | {"beta_fast": 2.0, "beta_slow": 0.3, "attention_factor": 1.3, "truncate": False}
        )
    ),
    "llama3": Trial(scaled(LLAMA3)),
}
FROM_SCRATCH = {
    **{trial.case.family: {"model.family": trial.case.family} for trial in FAMILIES.values()},
    "deepseek_v3, sparse": {"model.family": "deepseek_v3", "model.n_routed_experts": 16},
    "phi3, longrope": {
        "model.family": "phi3",
        "model.partial_rotary_factor": 0.75,
        "model.rope_scaling": LONGROPE | {"original_max_position_embeddings": 16},
    },
    "gpt2, no bias": {"model.family": "gpt2", "model.bias": False},
    "qwen2, window, yarn": {
        "model.family": "qwen2",
        "model.sliding_window": 6,
        "model.rope_scaling": YARN,
    },
}
LAYOUTS = {
    "1 rank": (1, {}),
    "tensor 2": (2, {"parallel.tensor": 2, "train.recompute": "selective"}),
    "tensor 4": (4, {"parallel.tensor": 4, "train.recompute": "full"}),
    "pipeline 2 x data 2": (4, {"parallel.pipeline": 2, "parallel.zero_stage": 3}),
}
EXPERT_LAYOUTS = {
    "expert 2": (2, {"parallel.expert": 2}),
    "expert 3, stage 3": (3, {"parallel.expert": 3, "parallel.zero_stage": 3}),
    "expert 2 x pipeline 2": (4, {"parallel.expert": 2, "parallel.pipeline": 2}),
}


def layouts_of(case):
    is_sparse = "num_experts_per_tok" in case.shape
    return LAYOUTS | EXPERT_LAYOUTS if is_sparse else LAYOUTS


def write_job(folder, case, model):
    """Every step has the same documents, which also validate."""
    documents = documents_filling(case, ROWS_A_STEP, random.Random(0))
    write_json_lines(folder / "rows.jsonl", documents)
    data = {"train": "rows.jsonl", "valid": "rows.jsonl", "seq_len": case.seq_len}
    config = {
        "model": model,
        "data": data | {"packing": "split", "shuffle": False},
        "train": {"steps": 1, "global_batch": ROWS_A_STEP, "precision": "fp32"},
        "optim": DESCENT | {"lr": EPS},
    }
    write_json(folder / "config.yaml", config)
    return documents


def run(folder, layout, settings, name="run"):
    ranks, placement = (LAYOUTS | EXPERT_LAYOUTS)[layout]
    return train(folder / "config.yaml", folder / name, settings | placement, ranks).metrics[-1]


def export(folder, name, *flags):
    execute([str(LOCKSTEP), "export", str(folder / "run"), str(folder / name), *flags], 1)
    return folder / name


def relative(got, wanted):
    return abs(got - wanted.item()) / abs(wanted.item())


def compare_step(model, documents, line, weights_after):
    """The errors of the loss, of the norm, and of the worst element of any gradient."""
    loss, aux_loss = with_balance(model, documents)
    (loss if aux_loss is None else loss + aux_loss).backward()
    trained = {name: w for name, w in model.named_parameters() if w.requires_grad}
    norm = torch.nn.utils.get_total_norm([w.grad.double() for w in trained.values()])
    errors = []
    for name, weight in trained.items():
        got = (weight.detach().double() - weights_after[name].double()) / PROBING_RATE
        # A key's bias without RoPE has no gradient but rounding.
        scale = max(weight.grad.abs().max(), 1e-5 * norm)
        errors.append((got - weight.grad).abs().max() / scale)
    return [
        max(relative(line["loss"], loss), relative(line["aux_loss"], aux_loss) if aux_loss else 0),
        relative(line["grad_norm"], norm),
        torch.stack(errors).max().item(),
    ]


def imported(folder, trial, layout):
    save_initial_model(trial.case, folder / "reference")
    save_initial_model(trial.start or trial.case, folder / "model")
    documents = write_job(folder, trial.case, {"init_from": "model"})
    probe = run(folder, layout, trial.settings | {"optim.lr": PROBING_RATE * EPS}, "probe")
    after = dict(load(folder / "probe" / "model").named_parameters())
    found = compare_step(load(folder / "reference"), documents, probe, after)
    line = run(folder, layout, trial.settings | {"optim.lr": 0.1 * EPS})
    return [*found, relative(line["valid_loss"], mean_loss(load(folder / "run/model"), documents))]


def same_logits(folder, trial):
    """A run that changes nothing exports the model that it read."""
    save_initial_model(trial.case, folder / "reference")
    save_initial_model(trial.start or trial.case, folder / "model")
    documents = write_job(folder, trial.case, {"init_from": "model"})
    run(folder, "1 rank", {"optim.lr": 1e-20})
    ids = torch.tensor([max((one["input_ids"] for one in documents), key=len)])
    before, after = (load(folder / name)(ids).logits for name in ("reference", "run/model"))
    return [None, None, None, ((after - before).abs().max() / before.abs().max()).item()]


def from_scratch(folder, settings, layout):
    case = FAMILIES["llama"].case
    shape = {"vocab_size": 263, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    shape |= {"initializer_range": 0.2, "max_position_embeddings": 64}
    documents = write_job(folder, case, shape)
    line = run(folder, layout, settings | {"train.steps": 2, "optim.lr": 0.1 * EPS})
    loss = mean_loss(load(folder / "run/model"), documents)
    return [None, None, None, relative(line["valid_loss"], loss)]


def with_lora(folder, case, targets, layout):
    """B starts at 0, which hides A's gradient, so the step that is compared is the third."""
    save_initial_model(case, folder / "model")
    documents = write_job(folder, case, {"init_from": "model"})
    settings = {"lora": {"rank": 3, "alpha": 7.5, "targets": targets}}
    line = run(folder, layout, settings | {"train.steps": 2, "optim.eps": 1e-8, "optim.lr": 0.03})
    adapter = export(folder, "adapter", "--adapter")
    merged = load(export(folder, "merged"))
    model = PeftModel.from_pretrained(load(folder / "model"), adapter, is_trainable=True).eval()
    losses = [mean_loss(one, documents) for one in (model, merged)]
    assert (
        relative(line["valid_loss"], mean_loss(load(folder / "model"), documents)) > 10 * TOLERANCE
    )

    probe = run(folder, layout, settings | {"train.steps": 3, "optim.lr": PROBING_RATE * EPS})
    stored = load_file(export(folder, "after", "--adapter") / "adapter_model.safetensors")
    after = {name.replace(".weight", ".default.weight"): w for name, w in stored.items()}
    assert set(after) == {name for name, w in model.named_parameters() if w.requires_grad}
    found = compare_step(model, documents, probe, after)
    return [*found, max(relative(line["valid_loss"], loss) for loss in losses)]


def all_checks():
    """Names, layouts, and what fills a folder and compares."""
    for name, trial in (FAMILIES | VARIANTS).items():
        for layout in layouts_of(trial.case) if name in FAMILIES else ["1 rank", "tensor 2"]:
            yield name, layout, imported, (trial, layout)
        if trial.start is None or not trial.settings:
            yield f"logits {name}", "1 rank", same_logits, (trial,)
    for name, settings in FROM_SCRATCH.items():
        yield f"new {name}", "1 rank", from_scratch, (settings, "1 rank")
    for name, trial in FAMILIES.items():
        for layout in layouts_of(trial.case):
            some = layout in ("1 rank", "tensor 2")
            if some:
                yield f"LoRA {name}", layout, with_lora, (trial.case, trial.lora_targets, layout)
            if layout != "tensor 2":
                yield f"LoRA {name}, all", layout, with_lora, (trial.case, None, layout)


def main(only=""):
    transformers.logging.disable_progress_bar()
    print(f"Against transformers {transformers.__version__}, at most {TOLERANCE:.0e} to pass.")
    print("'gradients' is the worst element, as a share of the largest in its tensor.")
    print("'export' is Lockstep's loss against that of transformers or PEFT on what it wrote.\n")
    print(f"{'case':32}{'layout':22}{'loss':>11}{'grad_norm':>11}{'gradients':>11}{'export':>11}")
    passed = []
    for name, layout, check, arguments in all_checks():
        if not re.search(only, f"{name}: {layout}"):
            continue
        with scratch_folder() as folder:
            found = check(folder, *arguments)
        passed.append(all(value is None or value <= TOLERANCE for value in found))
        cells = "".join(" " * 11 if value is None else f"{value:11.1e}" for value in found)
        print(f"{name:32}{layout:22}{cells}{'' if passed[-1] else '  FAILED'}", flush=True)
    print(f"\n{passed.count(True)} passed, {passed.count(False)} failed")
    if not passed or not all(passed):
        raise SystemExit(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regex for 'case: layout'")
    main(parser.parse_args().only)
