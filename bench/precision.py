"""The demo's final validation loss in each precision, against the same seed's in the first."""

import statistics

from bench.report import Record, make_parser, positive, print_table, progress, save
from scripts.jobs import ROOT, Run, scratch_folder, train

PRECISIONS = ["fp32", "bf16", "fp16", "fp8"]


def train_demo(precision: str, seed: int, steps: int) -> Run:
    settings = {"train.precision": precision, "run.seed": seed, "train.steps": steps}
    with scratch_folder() as folder:
        run = train(
            ROOT / "configs" / "demo.yaml", folder / "run", {**settings, "eval.every": 0}, 2
        )
    progress(f"{precision}, seed {seed}: {final_loss(run):.4f}")
    return run


def final_loss(run: Run) -> float:
    return float(run.metrics[-1]["valid_loss"])


def summarise(precision: str, runs: list[Run], references: list[Run]) -> Record:
    gaps = [final_loss(a) / final_loss(b) - 1 for a, b in zip(runs, references, strict=True)]
    return {
        "precision": precision,
        "mean validation loss": statistics.mean(map(final_loss, runs)),
        "mean gap": statistics.mean(gaps),
        "widest gap": max(gaps, key=abs),
        "skipped steps": sum(sum(run.column("skipped")) for run in runs),
    }


def main() -> None:
    parser = make_parser("precision", __doc__)
    parser.add_argument("--steps", type=positive, default=300, help="steps a run")
    parser.add_argument("--seeds", type=positive, default=3, help="runs of each precision")
    parser.add_argument(
        "--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="by default all"
    )
    arguments = parser.parse_args()

    runs = {
        precision: [train_demo(precision, seed, arguments.steps) for seed in range(arguments.seeds)]
        for precision in arguments.precisions
    }
    references = runs[arguments.precisions[0]]
    results = [summarise(precision, runs[precision], references) for precision in runs]
    print_table(results, ["{}", "{:.4f}", "{:+.2%}", "{:+.2%}", "{}"])
    losses = {precision: list(map(final_loss, runs[precision])) for precision in runs}
    save(arguments.json, {"steps": arguments.steps, "results": results, "valid_loss": losses})


if __name__ == "__main__":
    main()
