"""The tuner's sweep, whose timings judge and fit the cost model."""

from __future__ import annotations

import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from .results import TUNING, Results

NAME = "sweep"
KINDS = ("gemm", "transform", "spmv", "attention")
# Eight of each of the tuner's five kinds.
CANDIDATES = 40
# One timing stands for every larger matrix of its kind.
ENTRIES = 20_000_000
# `tilebake tune` keeps to its budget, once its GPU has started.
GRACE_SECONDS = 15
# For one step of one contender. That of any operation but GEMM has more to do on the host.
STEP_SECONDS = {"gemm": 10, "transform": 15, "spmv": 15, "attention": 15}
MOST_FAILURES_SHOWN = 6


@dataclass(frozen=True)
class Tuner:
    binary: Path
    root: Path
    device: str
    rehearsal: bool
    patience: float

    def command(self, folder: Path, kind: str, seconds: float) -> list[str]:
        command = [str(self.binary), "tune", "--device", self.device, "--budget", f"{seconds:.1f}s"]
        command += ["--measurements", str(folder.parent), "--out", str(folder / TUNING)]
        command += ["--timeout", f"{self.patience * STEP_SECONDS[kind]:g}s"]
        if kind == "spmv":
            command += ["--generated", str(200 if self.rehearsal else ENTRIES)]
        if self.rehearsal:
            manifest = Path(__file__).with_name("rehearsal.toml")
            return [*command, "--only", kind, "--rehearse", "--fresh", "--candidates", "4", str(manifest)]
        command += ["--shapes", str(self.root / "benchmarks/shapes.csv")] if kind == "gemm" else ["--only", kind]
        return [*command, "--candidates", str(CANDIDATES), str(self.root / "kernels.toml")]


@dataclass
class Sweep:
    """The sweep of one kind. Running out of time is no failure: its next turn goes on from there."""

    tuner: Tuner
    kind: str
    is_over: bool = False
    # The tuner's count of its problems, from its last turn.
    tally: str = ""
    failures: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{NAME} {self.kind}"

    def run(self, results: Results, seconds: float) -> None:
        self._start_from_earlier(results.folder, NAME if self.kind == "gemm" else f"{self.kind}-{NAME}")
        try:
            done = subprocess.run(
                self.tuner.command(results.folder, self.kind, seconds),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=seconds + GRACE_SECONDS,
                check=False,
            )
            output, status = done.stdout, done.returncode
        except subprocess.TimeoutExpired as late:
            output, status = (late.stdout or b"") + b"\nerror: it ran past its budget", 1
        text = output.decode(errors="replace").strip()
        results.log(text)

        self.failures += re.findall(r"^  (.* failed: .*)", text, re.MULTILINE)
        if status != 0 and "budget is too short" not in text:
            self.failures.insert(0, text.rpartition("\n")[2] or f"it ended with status {status}")
        left = re.search(r"^The budget ran out with (\d+) to go", text, re.MULTILINE)
        self.is_over = not left
        if tally := re.search(r"^\d+ tuned, .*", text, re.MULTILINE):
            self.tally = f"{tally[0]}, {left[1]} not finished" if left else tally[0]

    def summarise(self) -> None:
        for line in [*self.failures[:MOST_FAILURES_SHOWN], self.tally or ("failed" if self.is_over else "not reached")]:
            print(f"{self.name}: {line[:400]}")

    def _start_from_earlier(self, folder: Path, logs: str) -> None:
        earlier = self.tuner.root / "measurements" / folder.name / logs
        for log in [] if self.tuner.rehearsal else earlier.glob("*.toml"):
            if not (folder / logs / log.name).exists():
                (folder / logs).mkdir(exist_ok=True)
                # With its date, by which the archive tells it from this run's.
                shutil.copy2(log, folder / logs)
