"""What reproducibility, recompute and 16-bit precision cost, each against a run without it."""

import statistics
from dataclasses import dataclass, field

from bench.lockstep_side import step_seconds, train_workload
from bench.report import Record, make_parser, positive, print_table, progress, save
from bench.workloads import WORKLOADS, Workload
from scripts.jobs import Environment, Run, Settings

LOGIT_CHUNK_ROWS = 512  # what the CPU back end takes for these vocabularies


@dataclass(frozen=True)
class Cost:
    change: Settings
    base: Settings = field(default_factory=dict)
    workload: str = "small"
    ranks: int = 1
    environment: Environment = field(default_factory=dict)


def reproducible_at(stage: int) -> Cost:
    base = {"parallel.zero_stage": stage, "train.micro_batch": 2}
    return Cost({"train.reproducible": True}, base, ranks=2)


COSTS = {
    "reproducible-stage2": reproducible_at(2),
    "reproducible-stage3": reproducible_at(3),
    "recompute": Cost({"train.recompute": "full"}, workload="smol"),
    # The newest instruction set that has no bf16 arithmetic.
    "bf16-emulated": Cost(
        {"train.precision": "bf16"}, environment={"ONEDNN_MAX_CPU_ISA": "AVX512_CORE"}
    ),
    "fp16": Cost({"train.precision": "fp16"}),
}


def alternate(cost: Cost, workload: Workload, steps: int, rounds: int) -> list[tuple[Run, Run]]:
    """Pairs of runs without and with the change. Which goes first alternates, against drift."""
    sides = [cost.base, {**cost.base, **cost.change}]
    pairs = []
    for turn in range(rounds):
        runs = {
            side: train_workload(workload, steps, sides[side], cost.ranks, cost.environment)
            for side in (turn % 2, 1 - turn % 2)
        }
        pairs.append((runs[0], runs[1]))
    return pairs


def time_record(name: str, workload: str, pairs: list[tuple[Run, Run]]) -> Record:
    rates = [
        [WORKLOADS[workload].tokens_per_s(step_seconds(run)) for run in pair] for pair in pairs
    ]
    ratios = [plain / changed for plain, changed in rates]
    return {
        "cost": name,
        "workload": workload,
        "tokens/s without": statistics.median(plain for plain, _ in rates),
        "tokens/s with": statistics.median(changed for _, changed in rates),
        "time": statistics.median(ratios),
        "least": min(ratios),
        "most": max(ratios),
    }


def activation_record(name: str, kept: Run, recomputed: Run) -> Record:
    """The bound is every block's input, two blocks' activations and one chunk of logits."""
    workload = WORKLOADS[name]
    layers = workload.shape.num_hidden_layers
    # What each further block adds to a run that keeps everything.
    one_block = train_workload(workload, 0, {"model.num_hidden_layers": 1})
    added = kept.summary["activation_bytes"] - one_block.summary["activation_bytes"]
    inputs = layers * workload.tokens * workload.shape.hidden_size * 4
    logits = LOGIT_CHUNK_ROWS * workload.shape.vocab_size * 4
    return {
        "workload": name,
        "activation MiB kept": kept.summary["activation_bytes"] / 2**20,
        "recomputed": recomputed.summary["activation_bytes"] / 2**20,
        "bound": (inputs + 2 * added / (layers - 1) + logits) / 2**20,
    }


def state_records(workload: Workload, ranks: int = 2) -> list[Record]:
    bounds = [18, 6 + 12 / ranks, 2 + 16 / ranks, 18 / ranks]
    records: list[Record] = []
    for stage, bound in enumerate(bounds):
        settings = {"train.precision": "bf16", "parallel.zero_stage": stage}
        summary = train_workload(workload, 0, settings, ranks).summary
        measured = summary["state_bytes"] / summary["parameters"]
        records.append(
            {
                "stage": stage,
                "ranks": ranks,
                "bf16 state bytes a parameter": measured,
                "bound": bound,
            }
        )
    return records


def main() -> None:
    parser = make_parser("costs", __doc__)
    parts = [*COSTS, "state"]
    parser.add_argument(
        "--only", nargs="+", choices=parts, default=parts, metavar="NAME", help="any of these"
    )
    parser.add_argument("--workload", choices=WORKLOADS, help="in place of each cost's own")
    parser.add_argument("--steps", type=positive, default=4, help="timed steps a run")
    parser.add_argument("--rounds", type=positive, default=3, help="pairs of runs")
    arguments = parser.parse_args()

    results: dict[str, list[Record]] = {"time": [], "activations": [], "state": []}
    for name in arguments.only:
        progress(name)
        if name == "state":
            results["state"] = state_records(WORKLOADS[arguments.workload or "small"])
            continue
        workload = arguments.workload or COSTS[name].workload
        pairs = alternate(COSTS[name], WORKLOADS[workload], arguments.steps, arguments.rounds)
        results["time"].append(time_record(name, workload, pairs))
        if name == "recompute":
            results["activations"].append(activation_record(workload, *pairs[0]))

    print_table(
        results["time"], ["{}", "{}", "{:,.0f}", "{:,.0f}", "{:.3f}x", "{:.3f}x", "{:.3f}x"]
    )
    print_table(results["activations"], ["{}", "{:,.0f}", "{:,.0f}", "{:,.0f}"])
    print_table(results["state"], ["{}", "{}", "{:.2f}", "{:.2f}"])
    save(arguments.json, results)


if __name__ == "__main__":
    main()
