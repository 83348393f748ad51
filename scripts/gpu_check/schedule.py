"""The order in which jobs are worth doing, and their shares of the time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .jobs import LIMIT_SECONDS, SANITIZER_TOOLS, Job
from .sweep import Sweep


@dataclass
class Phase:
    name: str
    work: list[Job] | Sweep
    # Its share of the time that is left is this, over the weights of the tier's phases that are to come.
    weight: float
    workers: int = 1


def tiers(jobs: list[Job], sweeps: list[Sweep], has_passed: Callable[[Job], bool], cores: int) -> list[list[Phase]]:
    """Each tier ends before the next begins. A phase keeps the order of `jobs`."""
    many = max(1, min(8, cores // 2))

    def pair(jobs: list[Job], sweeps: list[Sweep]) -> list[list[Phase]]:
        def of(checks: tuple[str, ...], weight: float, workers: int) -> Phase:
            return Phase(", ".join(checks), [job for job in jobs if job.check in checks], weight, workers)

        def sweep(kind: str, weight: float) -> list[Phase]:
            return [Phase(own.name, own, weight) for own in sweeps if own.kind == kind]

        # Right answers first, and then speed. A timing needs the GPU to itself.
        essentials = [of(("battery",), 3, many), of(("bench",), 4, 1), *sweep("gemm", 3)]
        rest = [
            of(("real-size", "races", "streams", "cubin"), 6, many),
            of(SANITIZER_TOOLS, 2, many),
            # Each takes up to 17 GB of device memory.
            of(("tall", "wrap"), 2, min(3, many)),
            Phase("others", [job for job in jobs if job.check not in LIMIT_SECONDS], 1),
            *sweep("transform", 1),
            *sweep("spmv", 2),
            *sweep("attention", 1),
        ]
        return [essentials, rest]

    new, passed = [job for job in jobs if not has_passed(job)], [job for job in jobs if has_passed(job)]
    return [*pair(new, sweeps), *pair(passed, [])]
