"""Times PyTorch's grouped product, or a layer of experts that is built on it, for `tilebake bench routing`.

Its argument is the problem as JSON, with the count of rows that each of our own experts had. It prints the
time as JSON. The method is that of our own timings: a graph of launches that go through copies of the operands.
"""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch

Request = dict[str, Any]
Launch = Callable[[], torch.Tensor]

grouped_mm = getattr(torch.nn.functional, "grouped_mm", None) or torch._grouped_mm


def normal(*sides: int) -> torch.Tensor:
    return torch.randn(*sides, dtype=torch.bfloat16, device="cuda")


def check(found: torch.Tensor, right: torch.Tensor) -> None:
    if not (found.float() - right).norm() <= 0.03 * right.norm():
        sys.exit("its result is wrong")


def product(request: Request) -> Launch:
    counts = request["counts"]
    ends = torch.tensor(counts, device="cuda").cumsum(0).int()
    a, b = normal(sum(counts), request["k"]), normal(len(counts), request["n"], request["k"])

    def launch() -> torch.Tensor:
        return grouped_mm(a, b.mT, offs=ends)

    last = max(group for group, count in enumerate(counts) if count)
    check(launch()[-1], b[last].float() @ a[-1].float())
    return launch


def layer(request: Request) -> Launch:
    """Its logits are drawn so that each expert is about as popular as it was with ours."""
    counts, top_k, hidden, width = request["counts"], request["top_k"], request["n"], request["k"]
    experts, tokens = len(counts), sum(counts) // top_k
    noise = torch.empty(tokens, experts, device="cuda").exponential_()
    logits = torch.tensor(counts, device="cuda").log() - noise.log()
    x, stacked, down = normal(tokens, width), normal(experts, 2 * hidden, width), normal(experts, width, hidden)
    numbers = torch.arange(experts, device="cuda")

    def launch() -> torch.Tensor:
        chosen, ids = logits.topk(top_k)
        sorted_ids, order = ids.flatten().sort()
        ends = torch.searchsorted(sorted_ids, numbers, right=True, out_int32=True)
        gate, up = grouped_mm(x[order // top_k], stacked.mT, offs=ends).chunk(2, dim=1)
        results = grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, offs=ends)
        by_slot = torch.empty_like(results).index_copy_(0, order, results)
        return (chosen.softmax(1).to(x.dtype).unsqueeze(1) @ by_slot.view(tokens, top_k, width)).squeeze(1)

    chosen, ids = logits[-1].topk(top_k)
    gate, up = (stacked[ids].float() @ x[-1].float()).chunk(2, dim=1)
    results = down[ids].float() @ (torch.nn.functional.silu(gate) * up).unsqueeze(2)
    check(launch()[-1], chosen.softmax(0) @ results.squeeze(2))
    return launch


def microseconds(request: Request, copies: list[Launch]) -> list[float]:
    """The time of one launch in each round."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for turn in range(request["launches"]):
            copies[turn % len(copies)]()
    times = []
    for _ in range(request["rounds"]):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1e3 * start.elapsed_time(end) / request["launches"])
    return times


def main(request: Request) -> None:
    torch.cuda.set_device(request["device"])
    prepare, variant = (layer, "grouped_mm among eager operations") if request["top_k"] else (product, "grouped_mm")
    with torch.no_grad():
        times = microseconds(request, [prepare(request) for _ in range(request["copies"])])
    low, median, high = statistics.quantiles(times, n=4, method="inclusive")
    print(json.dumps({"microseconds": median, "spread": (high - low) / median, "variant": variant}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
