"""Distils and trains on preferences with Lockstep and with PyTorch written the plain way."""

import math
import random
import re
import string
import sys
from dataclasses import dataclass, field

import torch
import transformers
from torch.nn import functional

from scripts.jobs import scratch_folder, train, write_json, write_json_lines
from tests.parity.compare import TOLERANCE, difference
from tests.parity.families import FAMILIES
from tests.parity.reference import (
    NO_TARGET,
    OPTIM,
    ROWS_A_STEP,
    STEPS,
    TINY,
    Case,
    documents_filling,
    load,
    save_initial_model,
    train_with_torch,
)

END_OF_TEXT = 256
STUDENT = Case(TINY | {"num_attention_heads": 4, "num_key_value_heads": 2}, seq_len=48)
LAYOUTS = {
    "1 rank": (1, {"train.micro_batch": ROWS_A_STEP}),
    "2 ranks, stage 3": (2, {"parallel.zero_stage": 3}),
    "tensor 2": (2, {"parallel.tensor": 2}),
    "pipeline 2": (2, {"parallel.pipeline": 2}),
}


@dataclass(frozen=True)
class Objective:
    name: str
    settings: dict = field(default_factory=dict)
    largest_logit: float | None = None
    student: Case = STUDENT
    teacher: Case | None = None


CASES = {
    "forward KL": Objective("distill"),
    "forward KL, mixed": Objective("distill", {"temperature": 2.5, "weight": 0.3}),
    "reverse KL, mixed": Objective(
        "distill", {"direction": "reverse", "temperature": 0.7, "weight": 0.8}
    ),
    "forward KL, logits 1e4": Objective("distill", {"weight": 0.5}, largest_logit=1e4),
    "reverse KL, logits 1e4": Objective("distill", {"direction": "reverse"}, largest_logit=1e4),
    "DPO": Objective("dpo", {"beta": 0.3}),
    "DPO, experts": Objective("dpo", {"beta": 0.3}, student=FAMILIES["qwen3_moe"].case),
    "KL, experts from caps": Objective(
        "distill",
        {"weight": 0.7},
        student=FAMILIES["mixtral"].case,
        teacher=FAMILIES["gemma2"].case,
    ),
    "KL, caps from experts": Objective(
        "distill", student=FAMILIES["gemma2"].case, teacher=FAMILIES["deepseek_v3, sparse"].case
    ),
}


def logits_and_labels(model, document):
    ids = document["input_ids"]
    labels = torch.tensor(document.get("labels", ids))[1:]
    logits = model(torch.tensor([ids]), use_cache=False).logits[0, :-1]
    return logits[labels != NO_TARGET], labels[labels != NO_TARGET]


def save_teacher(folder, case):
    """Another family and another width. Its head is scaled until its logits are that large."""
    if case.teacher:
        save_initial_model(case.teacher, folder)
        return load(folder).requires_grad_(False)
    torch.manual_seed(1)
    shape = TINY | {"hidden_size": 40, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**shape, initializer_range=0.2))
    if case.largest_logit:
        with torch.no_grad():
            logits, _ = logits_and_labels(model, {"input_ids": list(range(STUDENT.seq_len))})
            model.lm_head.weight *= case.largest_logit / logits.abs().max()
    model.save_pretrained(folder)
    return model.eval().requires_grad_(False)


def distillation_loss(teacher, direction="forward", temperature=1.0, weight=1.0):
    def loss(model, documents):
        ours = [logits_and_labels(model, document) for document in documents]
        logits, labels = (torch.cat(parts) for parts in zip(*ours, strict=True))
        theirs = torch.cat([logits_and_labels(teacher, document)[0] for document in documents])
        p, q = (functional.log_softmax(x / temperature, dim=-1) for x in (theirs, logits))
        if direction == "reverse":
            p, q = q, p
        divergence = (p.exp() * (p - q)).sum(dim=-1).mean()
        cross_entropy = functional.cross_entropy(logits, labels)
        return weight * temperature**2 * divergence + (1 - weight) * cross_entropy

    return loss


def log_probability(model, prompt, reply):
    reply_ids = [*reply.encode(), END_OF_TEXT]
    document = {
        "input_ids": [*prompt.encode(), *reply_ids],
        "labels": [NO_TARGET] * len(prompt) + reply_ids,
    }
    return -functional.cross_entropy(*logits_and_labels(model, document), reduction="sum")


def preference_loss(reference, beta):
    def reward(model, pair, side):
        texts = pair["prompt"], pair[side]
        return beta * (log_probability(model, *texts) - log_probability(reference, *texts))

    def loss(model, pairs):
        margins = [reward(model, p, "chosen") - reward(model, p, "rejected") for p in pairs]
        return -functional.logsigmoid(torch.stack(margins)).mean()

    return loss


def random_pairs(rng):
    def text(letters):
        return "".join(rng.choices(letters, k=rng.randint(2, 10)))

    return [
        {"prompt": text(string.ascii_letters), "chosen": text("abcd"), "rejected": text("cdefg")}
        for _ in range(ROWS_A_STEP)
    ]


def write_case(case, folder):
    """Fills `folder` with Lockstep's inputs; returns PyTorch's results."""
    rng = random.Random(0)
    save_initial_model(case.student, folder / "model")
    data = {"train": ["train.jsonl"], "seq_len": STUDENT.seq_len, "shuffle": False}
    settings = dict(case.settings)
    if case.name == "dpo":
        steps = [random_pairs(rng) for _ in range(STEPS)]
        loss = preference_loss(load(folder / "model").requires_grad_(False), **settings)
        data |= {"packing": "none", "tokenizer": "bytes"}
    else:
        steps = [documents_filling(STUDENT, ROWS_A_STEP, rng) for _ in range(STEPS)]
        loss = distillation_loss(save_teacher(folder / "teacher", case), **settings)
        data |= {"packing": "split"}
        settings |= {"teacher": "teacher"}
    write_json_lines(folder / "train.jsonl", [record for step in steps for record in step])
    config = {
        "model": {"init_from": "model"},
        "data": data,
        "train": {"steps": STEPS, "global_batch": ROWS_A_STEP, "precision": "fp32"}
        | {"objective": case.name},
        "optim": OPTIM | {"lr": STUDENT.lr},
        case.name: settings,
    }
    write_json(folder / "config.yaml", config)
    return train_with_torch(load(folder / "model"), steps, STUDENT.lr, loss)


def main(only=""):
    transformers.logging.disable_progress_bar()
    print(f"Objectives: largest relative difference over {STEPS} steps, at most {TOLERANCE:.0e}.")
    print(f"{'case':25}{'layout':18}{'loss':>12}{'grad_norm':>12}")
    passed = []
    for name, case in CASES.items():
        if not re.search(only, name):
            continue
        with scratch_folder() as folder:
            expected = write_case(case, folder)
            for number, (layout, (ranks, settings)) in enumerate(LAYOUTS.items()):
                run = train(folder / "config.yaml", folder / f"run-{number}", settings, ranks)
                found = [difference(run.column(key), expected[key]) for key in expected]
                passed.append(all(value <= TOLERANCE for value in found))
                print(f"{name:25}{layout:18}" + "".join(f"{x:12.1e}" for x in found), flush=True)
                if case.name == "dpo":
                    passed.append(math.isclose(run.column("loss")[0], math.log(2), rel_tol=1e-6))
    print(f"\n{passed.count(True)} passed, {passed.count(False)} failed")
    raise SystemExit(0 if passed and all(passed) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
