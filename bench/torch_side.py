"""One rank of PyTorch on a workload. The first rank prints its timings as JSON."""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from bench.workloads import WORKLOADS, Row, Workload

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", "0"))
RANKS = int(os.environ.get("OMPI_COMM_WORLD_SIZE", "1"))


def make_model(workload: Workload, wrapper: str) -> Any:
    torch.manual_seed(0)
    keys = {**workload.model_keys(), "use_cache": False}
    if workload.experts:
        # With the auxiliary loss, as in Lockstep.
        keys["output_router_logits"] = True
        keys["experts_implementation"] = "eager" if wrapper == "loop" else "grouped_mm"
    config = transformers.AutoConfig.for_model("mixtral" if workload.experts else "llama", **keys)
    model = transformers.AutoModelForCausalLM.from_config(config)
    if wrapper == "compile":
        return torch.compile(model)
    if wrapper == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model)
    if wrapper == "fsdp":
        mesh = init_device_mesh("cpu", (RANKS,))
        for module in (*model.model.layers, model):
            fully_shard(module, mesh=mesh)
    return model


def model_inputs(rows: list[Row]) -> dict[str, Any]:
    ids = torch.tensor([[token for document in row for token in document] for row in rows])
    inputs = {"input_ids": ids, "labels": ids}
    # transformers finds the documents from the positions. Without them it needs no mask.
    if any(len(row) > 1 for row in rows):
        positions = [[i for document in row for i in range(len(document))] for row in rows]
        inputs["position_ids"] = torch.tensor(positions)
    return inputs


def time_steps(model: Any, batches: list[list[Row]], bf16: bool) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    seconds = []
    for batch in batches:
        inputs = model_inputs(batch[RANK::RANKS])
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = model(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    return seconds


def gemm_flops(bf16: bool, size: int = 2048) -> float:
    """The best rate of a large product, over about a second."""
    a, b, product = torch.randn(3, size, size).to(torch.bfloat16 if bf16 else torch.float32)
    seconds: list[float] = []
    while sum(seconds) < 1:
        start = time.perf_counter()
        torch.mm(a, b, out=product)
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("wrapper", choices=["eager", "loop", "compile", "ddp", "fsdp"])
    parser.add_argument("precision", choices=["fp32", "bf16"])
    parser.add_argument("steps", type=int)
    parser.add_argument("threads", type=int)
    parser.add_argument("rendezvous", type=Path, help="a new file, through which the ranks meet")
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    if RANKS > 1:
        store = distributed.FileStore(str(arguments.rendezvous), RANKS)
        distributed.init_process_group("gloo", store=store, rank=RANK, world_size=RANKS)
    workload, bf16 = WORKLOADS[arguments.workload], arguments.precision == "bf16"
    model = make_model(workload, arguments.wrapper)
    result = {
        "step_seconds": time_steps(model, workload.batches(arguments.steps), bf16),
        "gemm_flops": gemm_flops(bf16),
    }
    if RANK == 0:
        print(json.dumps(result))
    if RANKS > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
