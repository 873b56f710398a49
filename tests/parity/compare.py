"""Trains every case with Lockstep and with PyTorch, and prints the largest relative differences."""

import json

import torch
import transformers

from scripts.jobs import scratch_folder, train
from tests.parity.reference import (
    CASES,
    MUON_NORM_TOLERANCE,
    ROWS_A_STEP,
    STEPS,
    load,
    mean_loss,
    write_case,
)

TOLERANCE = 1e-4
# Ten steps' losses cannot tell where a matrix was cut for Muon, but its update can.
MUON_UPDATE_TOLERANCE = 0.1
LAYOUTS = {
    "1 rank": (1, {"train.micro_batch": ROWS_A_STEP}),
    "2 ranks, stage 3": (2, {"parallel.zero_stage": 3}),
}


def difference(got, wanted):
    """NaN if any value is, which no tolerance admits."""
    got, wanted = (torch.tensor(values, dtype=torch.float64) for values in (got, wanted))
    assert got.shape == wanted.shape
    return ((got - wanted) / wanted).abs().max().item()


def differences(folder, expected, ranks, settings):
    run_folder = folder / f"run-{ranks}"
    run = train(folder / "config.yaml", run_folder, settings, ranks)
    valid_loss = run.metrics[-1]["valid_loss"]
    valid = [json.loads(line) for line in (folder / "valid.jsonl").read_text().splitlines()]
    return [
        difference(run.column("loss"), expected["loss"]),
        difference(run.column("grad_norm"), expected["grad_norm"]),
        difference(valid_loss, expected["valid_loss"]),
        difference(valid_loss, mean_loss(load(run_folder / "model"), valid).item()),
    ]


def update_difference(start, theirs, ours):
    """The largest distance between the two sides' matrices, as a share of how far one has moved."""
    triples = zip(start.parameters(), theirs.parameters(), ours.parameters(), strict=True)
    shares = [(c - b).norm() / (b - a).norm() for a, b, c in triples if a.dim() > 1]
    return torch.stack(shares).max().item()


def write_and_keep_model(case, folder):
    models = []

    def prepare(*_):
        models.append(load(folder / "model"))
        return models[0]

    return write_case(case, folder, prepare), models[0]


def print_row(case, layout, cells):
    print(f"{case:25}{layout:18}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def compare():
    print(f"Against PyTorch {torch.__version__} and transformers {transformers.__version__}:")
    print(f"largest relative difference over {STEPS} steps, at most {TOLERANCE:.0e} to pass.")
    print(f"Muon iterates in bf16, and its gradient norms may differ by {MUON_NORM_TOLERANCE:.0e}.")
    print(f"Each of its matrices must move as PyTorch's does, to {MUON_UPDATE_TOLERANCE:.0%}.")
    print("'export' is Lockstep's validation loss against that of transformers on its model/.\n")
    print_row("case", "layout", ["loss", "grad_norm", "valid_loss", "export", "update"])
    passed = []
    for name, case in CASES.items():
        with scratch_folder() as folder:
            expected, trained = write_and_keep_model(case, folder)
            for layout, (ranks, settings) in LAYOUTS.items():
                found = differences(folder, expected, ranks, settings)
                limits = [TOLERANCE, expected.get("grad_norm_tolerance", TOLERANCE)]
                limits += [TOLERANCE, TOLERANCE]
                if case.muon is not None:
                    ours = load(folder / f"run-{ranks}" / "model")
                    found.append(update_difference(load(folder / "model"), trained, ours))
                    limits.append(MUON_UPDATE_TOLERANCE)
                passed.append(all(a <= b for a, b in zip(found, limits, strict=True)))
                print_row(name, layout, [f"{value:.1e}" for value in found])
    print(f"\n{passed.count(True)} passed, {passed.count(False)} failed")
    raise SystemExit(0 if all(passed) else 1)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    compare()
