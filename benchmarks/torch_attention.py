"""Times PyTorch's fastest attention on one batch, for `tilebake bench attention`.

Its argument is `version`, or the batch as JSON. It tries each fused backend of
`scaled_dot_product_attention`, on each way to present grouped heads, and prints the fastest as JSON.
The method is that of our own timings: a graph of launches that go through copies of the operands.
"""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as attend

Request = dict[str, Any]
Operands = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
Call = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]

BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
# The last queries, which are compared with a plain softmax in f32.
CHECKED_QUERIES = 4


def operands(request: Request, heads_first: bool) -> Operands:
    """Each is indexed as [sequences, heads, tokens, head_dim], whichever way it is stored."""
    dtype = {"f16": torch.float16, "bf16": torch.bfloat16}[request["dtype"]]

    def draw(heads: int, tokens: int) -> torch.Tensor:
        sides = (heads, tokens) if heads_first else (tokens, heads)
        values = torch.randn(request["sequences"], *sides, request["head_dim"], dtype=dtype, device="cuda")
        return values if heads_first else values.transpose(1, 2)

    cache = (request["kv_heads"], request["keys"])
    return draw(request["heads"], request["queries"]), draw(*cache), draw(*cache)


def calls(request: Request) -> Iterator[tuple[str, Call]]:
    queries, keys, grouped = request["queries"], request["keys"], request["heads"] != request["kv_heads"]
    if queries == 1 or not request["causal"]:
        yield "grouped heads", lambda q, k, v: attend(q, k, v, enable_gqa=grouped)
    elif queries == keys:
        yield "grouped heads", lambda q, k, v: attend(q, k, v, is_causal=True, enable_gqa=grouped)
    else:
        mask = causal_lower_right(queries, keys)
        yield "grouped heads", lambda q, k, v: attend(q, k, v, attn_mask=mask, enable_gqa=grouped)
    if queries == 1 and grouped:
        folded = (request["sequences"], request["kv_heads"], -1, request["head_dim"])
        yield "a group as queries", lambda q, k, v: attend(q.view(folded), k, v)


def is_right(request: Request, call: Call, given: Operands) -> bool:
    q, k, v = given
    found = call(q, k, v).reshape(q.shape)[0, -1, -CHECKED_QUERIES:].float()
    scores = q[0, -1, -CHECKED_QUERIES:].float() @ k[0, -1].float().T / request["head_dim"] ** 0.5
    if request["causal"]:
        seen = torch.ones_like(scores, dtype=torch.bool).tril(request["keys"] - len(scores))
        scores = scores.masked_fill(~seen, -torch.inf)
    right = scores.softmax(-1) @ v[0, -1].float()
    return bool((found - right).norm() <= 0.03 * right.norm())


def microseconds(request: Request, call: Call, copies: list[Operands]) -> list[float]:
    """The time of one launch in each round."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for turn in range(request["launches"]):
            call(*copies[turn % len(copies)])
    times = []
    for _ in range(request["rounds"] + 1):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1e3 * start.elapsed_time(end) / request["launches"])
    return times[1:]


def variants(request: Request) -> Iterator[tuple[str, list[float]]]:
    for layout, heads_first in (("tokens first", False), ("heads first", True)):
        copies = [operands(request, heads_first) for _ in range(request["copies"])]
        for backend, choice in BACKENDS.items():
            for form, call in calls(request):
                try:
                    with sdpa_kernel(choice):
                        if is_right(request, call, copies[0]):
                            yield f"{backend}, {form}, {layout}", microseconds(request, call, copies)
                except RuntimeError:
                    # That backend does not take this problem.
                    continue


def main(argument: str) -> None:
    if not torch.cuda.is_available():
        sys.exit("it finds no GPU")
    if argument == "version":
        print(torch.__version__)
        return
    request = json.loads(argument)
    torch.cuda.set_device(request["device"])
    with torch.no_grad():
        timed = list(variants(request))
    if not timed:
        sys.exit("no fused backend takes this problem")
    variant, times = min(timed, key=lambda own: statistics.median(own[1]))
    low, median, high = statistics.quantiles(times, n=4, method="inclusive")
    print(json.dumps({"microseconds": median, "spread": (high - low) / median, "variant": variant}))


if __name__ == "__main__":
    main(sys.argv[1])
