"""Compares greedy generation with transformers on a small random model of each family."""

import json

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM

from scripts.jobs import LOCKSTEP, execute, scratch_folder, write_json_lines

NEW_TOKENS = 48
VOCABULARY = 101
# Large weights make attention sharp, so that a misplaced key changes the text.
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.3,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
LATENT = {
    "num_key_value_heads": 4,
    "first_k_dense_replace": 2,
    "q_lora_rank": 20,
    "kv_lora_rank": 14,
    "qk_nope_head_dim": 10,
    "qk_rope_head_dim": 8,
    "v_head_dim": 6,
}


def scaled(kind, **keys):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4, "factor": 4.0, **keys}}


YARN = scaled("yarn", original_max_position_embeddings=32, mscale=1.0, mscale_all_dim=0.7)
GEMMA = {
    "head_dim": 16,
    "query_pre_attn_scalar": 9,
    "sliding_window": 7,
    "tie_word_embeddings": False,
}
LONGROPE = scaled("longrope", short_factor=[1.0, 1.2, 1.5], long_factor=[1.1, 3.0, 7.0]) | {
    "original_max_position_embeddings": 32,
    "partial_rotary_factor": 0.5,
}
EXPERTS = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 24}
GROUPS = {"first_k_dense_replace": 1, "n_routed_experts": 32, "moe_intermediate_size": 24}
CASES = {
    "llama": ("llama", {}),
    "llama, dynamic NTK": ("llama", {"max_position_embeddings": 40, **scaled("dynamic")}),
    "mistral, a window of 19": ("mistral", {"sliding_window": 19}),
    "qwen2, a window on one layer": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "gpt2": ("gpt2", {}),
    "deepseek_v3": ("deepseek_v3", LATENT),
    "deepseek_v3, YaRN": ("deepseek_v3", {**LATENT, "q_lora_rank": None, **YARN}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 3.0}),
    "gemma3_text": ("gemma3_text", GEMMA | {"sliding_window_pattern": 2}),
    "phi3, LongRoPE": ("phi3", LONGROPE),
    "olmo2": ("olmo2", {}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2, "tie_word_embeddings": False}),
    "mixtral": ("mixtral", {"sliding_window": 19}),
    "qwen2_moe": ("qwen2_moe", EXPERTS | {"shared_expert_intermediate_size": 40}),
    "qwen3_moe": ("qwen3_moe", EXPERTS),
    "olmoe": ("olmoe", {"num_experts": 12, "clip_qkv": 1.5}),
    "deepseek_v3, sparse": ("deepseek_v3", LATENT | GROUPS),
}


def count_same(family, keys, scratch):
    torch.manual_seed(0)
    keys = {**COMMON, **keys}
    if family == "gpt2":
        del keys["intermediate_size"], keys["num_key_value_heads"]
    config = AutoConfig.for_model(family, **keys)
    # The other implementations leave out the soft cap.
    model = AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    ).eval()
    model.save_pretrained(scratch / "model")
    prompts = [torch.randint(VOCABULARY, (1, length)) for length in (1, 16, 37)]
    write_json_lines(scratch / "prompts.jsonl", [{"input_ids": p[0].tolist()} for p in prompts])
    command = [LOCKSTEP, "generate", scratch / "model", "--prompts", scratch / "prompts.jsonl"]
    command += ["--temperature", 0, "--max-tokens", NEW_TOKENS, "--json", "--set", "run.device=cpu"]
    lines = execute([str(word) for word in command], 1).output.splitlines()

    same = 0
    for prompt, line in zip(prompts, lines, strict=True):
        mask = torch.ones_like(prompt)
        # Past LongRoPE's original context, the keys that were cached before it no longer hold.
        ids = model.generate(
            prompt,
            attention_mask=mask,
            do_sample=False,
            max_new_tokens=NEW_TOKENS,
            use_cache=family != "phi3",
        )
        same += json.loads(line)["ids"] == ids[0, prompt.shape[1] :].tolist()
    return same, len(prompts)


def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    passed = True
    for name, (family, keys) in CASES.items():
        with scratch_folder() as scratch:
            same, count = count_same(family, keys, scratch)
        print(f"{name:32}{same} of {count} texts of {NEW_TOKENS} tokens are the same", flush=True)
        passed &= same == count
    if not passed:
        raise SystemExit("Lockstep and transformers differ.")


if __name__ == "__main__":
    main()
