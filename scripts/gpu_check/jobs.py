"""The jobs of a run, and how long each may take."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .child import Json

SANITIZER_TOOLS = ("memcheck", "racecheck")
PLANTED = "planted_"

# Several times what the slowest job of each kind takes, so that only a hang reaches its limit.
LIMIT_SECONDS: dict[str, float] = {
    "battery": 20,
    "real-size": 30,
    "races": 40,
    "streams": 30,
    "tall": 20,
    "wrap": 40,
    "cubin": 20,
    "bench": 30,
    "memcheck": 60,
    "racecheck": 120,
}
# A rehearsal need not wait long for what cannot end. On a fast host, the emulator reports it sooner still.
PLANTED_HANG_LIMIT_SECONDS = 0.5


@dataclass(frozen=True)
class Job:
    number: int
    check: str
    kernel: str
    ptx_hash: str
    kernel_class: str  # Empty for a kernel that was baked for a shape.
    form: str  # Its main loop, such as `gemm skinny`. Where one kernel of a form hangs, many do.
    row: Json | None  # For a benchmark, its row with no figures,
    table: str | None  # and the name of that row's file, such as `gemm`.

    @property
    def name(self) -> str:
        if not self.row:
            return f"{self.check} {self.kernel}"
        return f"{self.check} {self.table} {self.row['name']}"

    def limit_seconds(self, patience: float) -> float:
        if self.kernel == f"{PLANTED}hang":
            return PLANTED_HANG_LIMIT_SECONDS
        return patience * LIMIT_SECONDS.get(self.check, max(LIMIT_SECONDS.values()))


def sanitizer_sample(jobs: list[Job]) -> list[Job]:
    """The battery of the first general kernel of each class, under each tool."""
    firsts: dict[str, Job] = {}
    for job in jobs:
        if job.check == "battery" and job.kernel_class and not job.kernel.startswith(PLANTED):
            firsts.setdefault(job.kernel_class, job)
    return [replace(job, check=tool) for job in firsts.values() for tool in SANITIZER_TOOLS]
