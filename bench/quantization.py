"""A model's perplexity, memory and decoding speed in fp32 and in NF4."""

import json
import re
import statistics

from bench.report import Record, make_parser, positive, print_table, progress, save
from scripts.jobs import LOCKSTEP, Finished, execute

FORMATS = {"fp32": "null", "NF4": "nf4"}


def run(name: str, *words: str) -> Finished:
    command = [str(LOCKSTEP), *words]
    for setting in ("run.device=cpu", "train.precision=fp32", f"model.quantize={FORMATS[name]}"):
        command += ["--set", setting]
    return execute(command, 1)


def decode(name: str, model: str, samples: int, tokens: int) -> tuple[float, int]:
    """Tokens a second, loading apart, and the peak of resident memory."""
    flags = ["--max-tokens", str(tokens), "--samples", str(samples), "--ignore-eos"]
    finished = run(name, "generate", model, "--prompt", "Once", *flags)
    rate = re.search(r"([\d.]+) a second", finished.errors)
    if rate is None:
        raise SystemExit(f"generate reported no speed:\n{finished.errors}")
    progress(f"{name}, {samples} at once: {rate[1]} tokens/s")
    return float(rate[1]), finished.peak_resident_bytes


def measure(name: str, model: str, data: str, tokens: int, repeats: int) -> Record:
    scores = run(name, "eval", model, "--data", data, "--set", "data.seq_len=1024")
    alone = [decode(name, model, 1, tokens) for _ in range(repeats)]
    return {
        "weights": name,
        "perplexity": json.loads(scores.output)["perplexity"],
        "peak MB": alone[0][1] / 1e6,
        "tokens/s, 1 sample": statistics.median(rate for rate, _ in alone),
        "16 samples": decode(name, model, 16, tokens)[0],
    }


def main() -> None:
    parser = make_parser("quantization", __doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a folder or name")
    parser.add_argument("--data", default="/usr/share/games/fortunes/kids", help="text to score")
    parser.add_argument("--tokens", type=positive, default=96, help="in each sample")
    parser.add_argument("--repeats", type=positive, default=3, help="timings of one sample")
    given = parser.parse_args()

    results = [measure(n, given.model, given.data, given.tokens, given.repeats) for n in FORMATS]
    print_table(results, ["{}", "{:.2f}", "{:.0f}", "{:.1f}", "{:.1f}"])
    save(given.json, {"model": given.model, "data": given.data, "results": results})


if __name__ == "__main__":
    main()
