"""Makes each case's weights and documents, and trains them with PyTorch and transformers."""

import math
import random
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

from scripts.jobs import write_json, write_json_lines

STEPS = 10
ROWS_A_STEP = 3
NO_TARGET = -100
OPTIM = {
    "min_lr": 1e-5,
    "warmup_steps": 3,
    "schedule": "cosine",
    "betas": [0.9, 0.95],
    "eps": 1e-8,
    "weight_decay": 0.1,
    "grad_clip": 1.0,
}
# Muon iterates in bf16, so PyTorch's own fp32 and fp64 models part by 7e-4 in the gradient's norm.
MUON_NORM_TOLERANCE = 2e-3
TINY = {"vocab_size": 263, "hidden_size": 24, "intermediate_size": 37, "num_hidden_layers": 2}


@dataclass(frozen=True)
class Case:
    shape: dict
    family: str = "llama"
    rope_theta: float = 10000.0
    rope_scaling: dict = field(default_factory=dict)
    stored_as: torch.dtype = torch.float32
    shard_size: str = "1GB"
    names_in_memory: bool = False  # on disk too, which stacks each layer's experts
    multimodal: bool = False  # saved as the text part of a gemma3 model
    seq_len: int = 33
    lr: float = 3e-3
    recorded: bool = False
    muon: dict | None = None  # the keys of optim.muon, for a case that trains with it


CASES = {
    "gqa-biases-bf16-sharded": Case(
        TINY
        | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 10}
        | {"attention_bias": True, "mlp_bias": True},
        rope_theta=500000.0,
        stored_as=torch.bfloat16,
        shard_size="30KB",
        recorded=True,
    ),
    "mqa-tied-fp16": Case(
        TINY | {"num_attention_heads": 3, "num_key_value_heads": 1, "tie_word_embeddings": True},
        stored_as=torch.float16,
        recorded=True,
    ),
    "mha": Case(TINY | {"num_attention_heads": 2, "rms_norm_eps": 1e-3}),
    "gpt2": Case(
        {
            "vocab_size": 263,
            "n_embd": 20,
            "n_head": 4,
            "n_layer": 2,
            "n_positions": 35,
            "n_inner": 37,
        },
        family="gpt2",
        stored_as=torch.float16,
        recorded=True,
    ),
    "qwen3-window-llama3": Case(
        TINY
        | {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 8}
        | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
        | {"tie_word_embeddings": True},
        family="qwen3",
        rope_theta=100.0,
        rope_scaling={"rope_type": "llama3", "factor": 4.0, "original_max_position_embeddings": 32}
        | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
        stored_as=torch.float16,
        recorded=True,
    ),
    "latent-yarn": Case(
        TINY
        | {
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "kv_lora_rank": 11,
            "q_lora_rank": 13,
        }
        | {"qk_nope_head_dim": 5, "qk_rope_head_dim": 6, "v_head_dim": 7}
        | {"max_position_embeddings": 64, "tie_word_embeddings": True},
        family="deepseek_v3",
        rope_theta=100.0,
        rope_scaling={"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
        | {"mscale": 1.0, "mscale_all_dim": 0.7},
        stored_as=torch.float16,
        recorded=True,
    ),
    "muon": Case(
        TINY | {"num_attention_heads": 4, "num_key_value_heads": 2, "attention_bias": True},
        stored_as=torch.float16,
        muon={},
        recorded=True,
    ),
    "muon-original": Case(
        TINY | {"num_attention_heads": 2, "tie_word_embeddings": True},
        muon={"adjust_lr_fn": "original", "lr_factor": 3, "nesterov": False}
        | {"momentum": 0.8, "ns_steps": 3},
    ),
    "muon-fused": Case(
        TINY | {"num_attention_heads": 4, "num_key_value_heads": 2},
        family="phi3",
        muon={},
        # At 3e-3, weights that differ by 1e-7 make PyTorch's own norms part by 9e-3.
        lr=3e-4,
    ),
    "muon-experts": Case(
        TINY
        | {"num_attention_heads": 4, "num_key_value_heads": 2, "num_experts": 4}
        | {"num_experts_per_tok": 2, "moe_intermediate_size": 13}
        | {"shared_expert_intermediate_size": 19, "router_aux_loss_coef": 0.3},
        family="qwen2_moe",
        muon={},
        lr=3e-4,
    ),
    # Several tiles of attention, and several chunks of the head.
    "gqa-tied-long-sharded": Case(
        {"vocab_size": 4099, "hidden_size": 192, "intermediate_size": 333, "num_hidden_layers": 3}
        | {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 64}
        | {"tie_word_embeddings": True},
        rope_theta=500000.0,
        shard_size="2MB",
        seq_len=601,
        # At 3e-3 this model amplifies rounding: PyTorch's own fp32 and fp64 norms part by 2e-3.
        lr=3e-4,
    ),
}


def save_initial_model(case, folder):
    """Fresh weights hide mistakes: attention is flat, gains are all 1 and biases all 0."""
    torch.manual_seed(0)
    rope = {"rope_type": "default", "rope_theta": case.rope_theta} | case.rope_scaling
    extras = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
    if case.family == "gemma3_text":
        local = {"rope_type": "default", "rope_theta": 30.0}
        rope = {"full_attention": rope, "sliding_attention": local}
    if case.family != "gpt2":
        extras["rope_parameters"] = rope
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(case.family, **case.shape, **extras)
    )
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.dim() == 1:
                weight += 0.1 * torch.randn_like(weight)
            elif "c_attn" in name or "c_fc" in name:
                weight.normal_(std=1.5 / math.sqrt(weight.shape[0]))
            elif any(part in name for part in ("q_proj", "k_proj", "qkv", "_a_proj", "_b_proj")):
                weight.normal_(std=1.5 / math.sqrt(weight.shape[1]))
            elif "v_proj" in name or "o_proj" in name:
                weight.normal_(std=0.5 / math.sqrt(weight.shape[1]))
            elif "expert" in name or ".gate." in name:
                weight.normal_(std=1 / math.sqrt(weight.shape[-1]))
        for name, buffer in model.named_buffers():
            if name.endswith("e_score_correction_bias"):
                buffer.normal_(std=0.1)
    if case.multimodal:
        model = with_image_encoder(model)
    model.to(case.stored_as).save_pretrained(
        folder, max_shard_size=case.shard_size, save_original_format=not case.names_in_memory
    )
    (folder / "generation_config.json").unlink()


def with_image_encoder(text):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}
    config = AutoConfig.for_model(
        "gemma3", text_config=text.config, vision_config=vision, mm_tokens_per_image=4
    )
    whole = AutoModelForCausalLM.from_config(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    return whole


def documents_filling(case, rows, rng):
    """They fill each row exactly, so which step holds them does not rest on Lockstep's packing."""
    vocabulary = case.shape["vocab_size"]
    documents = []
    for _ in range(rows):
        room = case.seq_len
        while room:
            length = rng.randint(2, room)
            length = room if room - length < 2 else length
            room -= length
            # Skewed, so that there is something to learn and embeddings repeat.
            ids = [int(vocabulary * rng.random() ** 3) for _ in range(length)]
            document = {"input_ids": ids}
            if rng.random() < 0.25:
                document["labels"] = [NO_TARGET] * (length // 2) + ids[length // 2 :]
            documents.append(document)
    return documents


def load(folder):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), f"{folder}: {report}"
    return model


def mean_loss(model, documents):
    """Each document runs on its own, so nothing can leak between them."""
    total, targets = 0, 0
    for document in documents:
        labels = torch.tensor(document.get("labels", document["input_ids"]))[1:]
        # Dynamic RoPE scaling remembers the longest input until it sees a short one.
        if "dynamic" in str(getattr(model.config, "rope_parameters", "")):
            model(torch.tensor([[0]]), use_cache=False)
        logits = model(torch.tensor([document["input_ids"]]), use_cache=False).logits[0, :-1]
        total += torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
        targets += int((labels != NO_TARGET).sum())
    return total / targets


def with_balance(model, batch, objective=mean_loss):
    """The objective's loss, and transformers' auxiliary loss on the whole batch, or None."""
    config, logits = model.config, []
    if not getattr(config, "router_aux_loss_coef", 0):
        return objective(model, batch), None
    with ExitStack() as hooks:
        for module in model.modules():
            if type(module).__name__.endswith("Router"):
                hooks.enter_context(module.register_forward_hook(lambda *x: logits.append(x[2][0])))
        loss = objective(model, batch)
    balance = load_balancing_loss_func(
        tuple(logits), config.num_experts, config.num_experts_per_tok
    )
    return loss, config.router_aux_loss_coef * balance


def greedy_ids(model, prompt, count):
    """With no cache, and no choice so close that rounding could turn it."""
    ids = list(prompt)
    while len(ids) < len(prompt) + count:
        with torch.no_grad():
            best = model(torch.tensor([ids]), use_cache=False).logits[0, -1].topk(2)
        if best.values[0] - best.values[1] < 2e-5 or best.indices[0] == model.config.eos_token_id:
            break
        ids.append(best.indices[0].item())
    return ids[len(prompt) :]


def rate_at(step, peak):
    warmup = OPTIM["warmup_steps"]
    if step <= warmup:
        return peak * step / warmup
    share = (1 + math.cos(math.pi * (step - 1 - warmup) / (STEPS - warmup))) / 2
    return OPTIM["min_lr"] + (peak - OPTIM["min_lr"]) * share


def matrices_in(name, tensor):
    """In memory transformers stacks a layer's experts, and joins each one's gate and up."""
    if tensor.dim() == 2:
        return [tensor]
    return [part for expert in tensor for part in expert.chunk(2 if "gate_up" in name else 1)]


def make_muon(named_weights, muon):
    def views(of):
        return [view for name, w in named_weights for view in matrices_in(name, of(w))]

    def hand_over_gradients(*_):
        for matrix, gradient in zip(matrices, views(lambda w: w.grad), strict=True):
            matrix.grad = gradient

    matrices = views(torch.Tensor.detach)
    settings = {"adjust_lr_fn": "match_rms_adamw"} | muon
    group = {"params": matrices, "lr_factor": settings.pop("lr_factor", 1)}
    optimizer = torch.optim.Muon([group], weight_decay=OPTIM["weight_decay"], **settings)
    optimizer.register_step_pre_hook(hand_over_gradients)
    return optimizer


def make_optimizers(model, muon):
    rest, matrices = [], []
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        in_block = ".layers." in name or ".h." in name
        if muon is not None and in_block and weight.dim() > 1:
            matrices.append((name, weight))
        else:
            rest.append(weight)
    decay = OPTIM["weight_decay"]
    adamw = torch.optim.AdamW(
        [
            {"params": [w for w in rest if w.dim() > 1], "weight_decay": decay},
            {"params": [w for w in rest if w.dim() == 1], "weight_decay": 0},
        ],
        betas=tuple(OPTIM["betas"]),
        eps=OPTIM["eps"],
    )
    return [adamw] if muon is None else [adamw, make_muon(matrices, muon)]


def train_with_torch(model, steps, lr, objective=mean_loss, muon=None):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizers = make_optimizers(model, muon)
    history = {"loss": [], "grad_norm": []}
    for step, documents in enumerate(steps, start=1):
        model.zero_grad()
        loss, aux_loss = with_balance(model, documents, objective)
        (loss if aux_loss is None else loss + aux_loss).backward()
        if aux_loss is not None:
            history.setdefault("aux_loss", []).append(aux_loss.item())
        # clip_grad_norm_ sums in fp32, and is off by 1e-4 on a tensor of a million elements.
        norm = torch.nn.utils.get_total_norm([weight.grad.double() for weight in weights])
        torch.nn.utils.clip_grads_with_norm_(weights, OPTIM["grad_clip"], norm)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate_at(step, lr) * group.get("lr_factor", 1)
            optimizer.step()
        history["loss"].append(loss.item())
        history["grad_norm"].append(norm.item())
    return history


def write_case(case, folder, prepare=lambda folder, config: load(folder / "model")):
    """Fills `folder` with Lockstep's inputs and returns PyTorch's results.

    `prepare` may add to the config, and gives the model that PyTorch trains."""
    rng = random.Random(0)
    steps = [documents_filling(case, ROWS_A_STEP, rng) for _ in range(STEPS)]
    valid = documents_filling(case, 2, rng)
    save_initial_model(case, folder / "model")
    write_json_lines(folder / "train.jsonl", [document for step in steps for document in step])
    write_json_lines(folder / "valid.jsonl", valid)
    data = {"train": ["train.jsonl"], "valid": ["valid.jsonl"], "seq_len": case.seq_len}
    config = {
        "model": {"init_from": "model"},
        "data": data | {"packing": "split", "shuffle": False},
        "train": {"steps": STEPS, "global_batch": ROWS_A_STEP, "precision": "fp32"},
        "optim": OPTIM | {"lr": case.lr},
    }
    if case.muon is not None:
        config["optim"] |= {"name": "muon", "muon": case.muon}
    model = prepare(folder, config)
    write_json(folder / "config.yaml", config)
    expected = train_with_torch(model, steps, case.lr, muon=case.muon)
    expected["valid_loss"] = mean_loss(model, valid).item()
    if case.muon is not None:
        expected["grad_norm_tolerance"] = MUON_NORM_TOLERANCE
    return expected
