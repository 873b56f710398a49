"""Compares eval and generate with transformers on gpt2 and SmolLM2-135M-Instruct, and runs the
fine-tuning recipe of docs/guides/fine-tune.md on two ranks."""

import argparse
import json
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from scripts.jobs import LOCKSTEP, ROOT, execute, scratch_folder, train, write_json_lines

TOLERANCE = 1e-4
NEW_TOKENS = 40
REPOSITORIES = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPTS = ["The capital of France is", "def fibonacci(n):\n", "Ein Café 🙂 in 東京 ", "Once"]
QUESTIONS = ["What is gravity?", "Write a haiku about rain."]
RECIPE = ROOT / "configs/smollm2-chat.yaml"
RECIPE_VALID = ROOT / "configs/smollm2-chat/valid.jsonl"


def lockstep(*words):
    command = [str(LOCKSTEP), *map(str, words), "--set", "run.device=cpu"]
    return [json.loads(line) for line in execute(command, 1).output.splitlines()]


def load(folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model.eval(), AutoTokenizer.from_pretrained(folder)


@torch.no_grad()
def mean_loss(model, documents):
    """Each document is its ids, and the index of its first target."""
    total = targets = 0
    for ids, first in documents:
        logits = model(torch.tensor([ids])).logits[0, first - 1 : -1].double()
        total += torch.nn.functional.cross_entropy(logits, torch.tensor(ids[first:])).item() * (
            len(ids) - first
        )
        targets += len(ids) - first
    return total / targets, targets


def chat_ids(tokenizer, messages, opens_reply):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=opens_reply)["input_ids"]


def chat_document(tokenizer, messages):
    """The line end after the terminator is no target."""
    return chat_ids(tokenizer, messages, False)[:-1], len(chat_ids(tokenizer, messages[:-1], True))


def same_loss(name, got, expected):
    loss, targets = expected
    apart = abs(got["loss"] - loss)
    print(
        f"{name}: loss {got['loss']:.6f} on {got['tokens']} tokens, {apart:.1e} from transformers"
    )
    return apart <= TOLERANCE and got["tokens"] == targets


def same_text(name, folder, model, tokenizer, records, scratch):
    write_json_lines(scratch / "prompts.jsonl", records)
    flags = ["--temperature", 0, "--max-tokens", NEW_TOKENS, "--json"]
    samples = lockstep("generate", folder, "--prompts", scratch / "prompts.jsonl", *flags)
    same = 0
    for record, sample in zip(records, samples, strict=True):
        if "messages" in record:
            ids = chat_ids(tokenizer, record["messages"], True)
        else:
            ids = tokenizer(record["prompt"])["input_ids"]
        inputs = torch.tensor([ids])
        expected = model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            do_sample=False,
            max_new_tokens=NEW_TOKENS,
            pad_token_id=tokenizer.eos_token_id,
        )[0, len(ids) :].tolist()
        text = tokenizer.decode(expected, clean_up_tokenization_spaces=False)
        same += sample["ids"] == expected and sample["text"] == text.removesuffix(
            tokenizer.eos_token
        )
    print(f"{name}: {same} of {len(records)} greedy texts are the same, as {samples[-1]['text']!r}")
    return same == len(records)


def compare(folder, scratch):
    model, tokenizer = load(folder)
    texts = (ROOT / "docs/design.md").read_text().split("\n## ")[1:4]
    write_json_lines(scratch / "texts.jsonl", [{"text": text} for text in texts])
    # AutoTokenizer rebuilds the pipeline, and leaves out the file's splitting of digits.
    as_saved = Tokenizer.from_file(str(folder / "tokenizer.json"))
    documents = [([*as_saved.encode(text).ids, tokenizer.eos_token_id], 1) for text in texts]
    (line,) = lockstep("eval", folder, "--data", scratch / "texts.jsonl")
    records = [{"prompt": prompt} for prompt in PROMPTS]
    if tokenizer.chat_template:
        records += [{"messages": [{"role": "user", "content": text}]} for text in QUESTIONS]
    return [
        same_loss(folder.name, line, mean_loss(model, documents)),
        same_text(folder.name, folder, model, tokenizer, records, scratch),
    ]


def follow_recipe(folder, scratch):
    (before,) = lockstep("eval", folder, "--data", RECIPE_VALID)
    settings = {"model.init_from": str(folder), "train.precision": "fp32"}
    run = train(RECIPE, scratch / "run", settings, ranks=2)
    after = {"loss": run.metrics[-1]["valid_loss"], "tokens": before["tokens"]}
    print(f"recipe: valid_loss {before['loss']:.3f} before, and after {len(run.metrics)} steps:")

    tuned = scratch / "run/model"
    model, tokenizer = load(tuned)
    chats = [json.loads(line)["messages"] for line in RECIPE_VALID.read_text().splitlines()]
    questions = [{"messages": messages[:-1]} for messages in chats]
    return [
        after["loss"] < before["loss"] / 2,
        same_loss("recipe", after, mean_loss(model, [chat_document(tokenizer, c) for c in chats])),
        same_text("recipe", tuned, model, tokenizer, questions, scratch),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=ROOT / "models", help="downloaded if absent")
    parser.add_argument("--only", choices=["models", "recipe"])
    arguments = parser.parse_args()
    folders = [arguments.models.resolve() / name.split("/")[1] for name in REPOSITORIES]
    for name, folder in zip(REPOSITORIES, folders, strict=True):
        if not (folder / "model.safetensors").exists():
            files = ["*.json", "model.safetensors"]
            snapshot_download(name, local_dir=folder, allow_patterns=files, ignore_patterns="*/*")

    transformers.logging.disable_progress_bar()
    passed = []
    with scratch_folder() as scratch:
        if arguments.only != "recipe":
            for folder in folders:
                passed += compare(folder, scratch)
        if arguments.only != "models":
            passed += follow_recipe(folders[1], scratch)
    if not all(passed):
        raise SystemExit("Lockstep and transformers differ.")


if __name__ == "__main__":
    main()
