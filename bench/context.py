"""Long rows on context ranks that divide the cores, against one rank that has them all."""

from dataclasses import replace

from bench.lockstep_side import step_seconds, train_workload
from bench.report import Record, make_parser, positive, print_table, save
from bench.workloads import Shape, Workload

SHAPE = Shape(
    vocab_size=1024,
    hidden_size=128,
    intermediate_size=384,
    num_hidden_layers=4,
    num_attention_heads=2,
    num_key_value_heads=1,
)


def compare(name: str, workload: Workload, degree: int, steps: int, rounds: int) -> Record:
    seconds: dict[int, list[float]] = {1: [], degree: []}
    runs = {}
    for _ in range(rounds):
        for ranks, timed in seconds.items():
            settings = {"parallel.context": ranks, "train.micro_batch": 1}
            runs[ranks] = train_workload(workload, steps, settings, ranks)
            timed += step_seconds(runs[ranks])[1:]
    one, split = (workload.tokens_per_s(timed, warm_up=0) for timed in seconds.values())
    whole, part = (runs[ranks].summary["activation_bytes"] for ranks in seconds)

    # fp32 keys and values come from every other rank, and their gradients go back.
    width = 2 * SHAPE.num_key_value_heads * SHAPE.hidden_size // SHAPE.num_attention_heads
    all_gather = 2 * 4 * width * SHAPE.num_hidden_layers * workload.tokens * (degree - 1) / degree
    return {
        "documents": name,
        "one rank's tokens/s": one,
        "share kept": split / one,
        "activations over 1/degree": degree * part / whole,
        "traffic over an all-gather's": (
            runs[degree].summary["bytes_sent_by_axis"]["context"] / all_gather
        ),
    }


def main() -> None:
    parser = make_parser("context", __doc__)
    parser.add_argument("--degree", type=positive, default=2, help="context ranks")
    parser.add_argument("--seq-len", type=positive, default=16384, help="tokens a row")
    parser.add_argument("--steps", type=positive, default=1, help="timed steps a run")
    parser.add_argument("--rounds", type=positive, default=1, help="runs of each side")
    arguments = parser.parse_args()
    if arguments.degree < 2:
        parser.error("--degree must be at least 2")

    length = arguments.seq_len
    long = Workload(SHAPE, rows=1, seq_len=length, document_lengths=(length, length))
    workloads = {
        "one": long,
        "mixed": replace(long, document_lengths=(64, length // 2)),
        "short": replace(long, document_lengths=(64, 512)),
    }
    results = [
        compare(name, workload, arguments.degree, arguments.steps, arguments.rounds)
        for name, workload in workloads.items()
    ]
    print_table(results, ["{}", "{:,.0f}", "{:.0%}", "{:.3f}", "{:.3f}"])
    save(arguments.json, {"degree": arguments.degree, "seq_len": length, "results": results})


if __name__ == "__main__":
    main()
