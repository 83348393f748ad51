"""Doing jobs in child processes, within a budget."""

from __future__ import annotations

import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .child import Child, Json, Lost, TimedOut
from .jobs import SANITIZER_TOOLS, Job, Phase
from .results import Results

START_SECONDS = 60
SANITIZER_FOUND_ERRORS = 86


@dataclass(frozen=True)
class Outcome:
    job: Job
    status: str
    detail: str
    row: Json | None = None


class Run:
    def __init__(self, command: list[str], sanitizer: str | None, results: Results, deadline: float) -> None:
        self.outcomes: list[Outcome] = []
        self._command, self._sanitizer = command, sanitizer
        self._results, self._deadline = results, deadline
        self._lock = threading.Lock()
        self._children: list[Child] = []
        self._hung: set[str] = set()
        self._total = 0

    def do(self, phases: list[Phase]) -> None:
        """Gives each phase its share of the time, and then what is left to those with more to do."""
        self._total = sum(len(phase.jobs) for phase in phases)
        budget = self._seconds_left()
        for phase in phases:
            self._do_phase(phase, time.monotonic() + phase.share * budget)
        for phase in phases:
            self._do_phase(phase, self._deadline)
        self._show("")

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _do_phase(self, phase: Phase, until: float) -> None:
        with ThreadPoolExecutor(phase.workers) as pool:
            try:
                for worker in [pool.submit(self._work, phase.jobs, until) for _ in range(phase.workers)]:
                    worker.result()
            except BaseException:
                # An interrupt is the budget running out early.
                self._deadline = 0
                for child in self._children:
                    child.kill()
                raise

    def _work(self, jobs: list[Job], until: float) -> None:
        child: Child | None = None
        while job := self._take(jobs, until):
            started = time.monotonic()
            try:
                if job.kernel in self._hung:
                    outcome = Outcome(job, "skipped", "the kernel has hung before")
                elif job.check in SANITIZER_TOOLS:
                    outcome = self._sanitize(job)
                else:
                    child = child or self._start(self._command)
                    outcome = self._ask(child, job)
            except Lost as loss:
                if self._seconds_left() <= 0:
                    return  # Cut short by the budget, which is no fault of the kernel's.
                if isinstance(loss, TimedOut) and job.check == "battery":
                    self._hung.add(job.kernel)
                outcome = Outcome(job, "failed", str(loss))
            # After a fault its context is useless, so the next job gets a new process.
            if child and outcome.status == "failed":
                said, child = child.stop(), None
                outcome = Outcome(job, "failed", f"{outcome.detail}; {said}" if said else outcome.detail)
            self._record(outcome, time.monotonic() - started)
        if child:
            child.stop()

    def _take(self, jobs: list[Job], until: float) -> Job | None:
        with self._lock:
            return jobs.pop(0) if jobs and time.monotonic() < min(until, self._deadline) else None

    def _start(self, command: list[str]) -> Child:
        child = Child(command)
        self._children.append(child)
        child.answer(min(START_SECONDS, self._seconds_left()))
        return child

    def _ask(self, child: Child, job: Job) -> Outcome:
        return Outcome(job, **child.ask(job.number, min(job.limit_seconds, self._seconds_left())))

    def _sanitize(self, job: Job) -> Outcome:
        """The battery in a process of its own, since the tool gives its verdict on exit."""
        if not self._sanitizer:
            return Outcome(job, "skipped", "compute-sanitizer was not found")
        with tempfile.TemporaryDirectory() as scratch:
            log = Path(scratch, "log")
            log.touch()
            options = ["--tool", job.check, "--log-file", str(log), "--error-exitcode", str(SANITIZER_FOUND_ERRORS)]
            try:
                child = self._start([self._sanitizer, *options, *self._command])
                outcome = self._ask(child, job)
                status, _ = child.finish(min(START_SECONDS, self._seconds_left()))
                if status is None:
                    raise TimedOut("compute-sanitizer did not end")
                if outcome.status == "passed" and status != 0:
                    outcome = Outcome(job, "failed", f"compute-sanitizer ended with status {status}")
            except TimedOut as loss:
                # It slows a kernel by a factor that we cannot know, and the battery finds hangs.
                return Outcome(job, "skipped", str(loss))
            except Lost as loss:
                if self._seconds_left() <= 0:
                    raise
                outcome = Outcome(job, "failed", str(loss))
            said = log.read_text(errors="replace")
        if "Device not supported" in said:
            return Outcome(job, "skipped", "compute-sanitizer does not support this device")
        if outcome.status != "failed":
            return outcome
        with self._lock:
            self._results.log(said[:8000])
        return Outcome(job, "failed", f"{outcome.detail}; {' '.join(said.replace('=', '').split())[:300]}")

    def _record(self, outcome: Outcome, seconds: float) -> None:
        job = outcome.job
        with self._lock:
            self.outcomes.append(outcome)
            self._results.record(job, outcome.status, outcome.detail, outcome.row)
            self._results.log(f"{outcome.status:8}{job.name} ({seconds:.1f} s) {outcome.detail}".rstrip())
            self._show(f"{len(self.outcomes)}/{self._total}, {self._seconds_left():.0f} s left: {job.name}")

    def _show(self, progress: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\033[K{progress[:79]}", end="", file=sys.stderr, flush=True)
