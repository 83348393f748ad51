"""The command line of scripts/gpu-check, and the summary that it ends with."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import archive, cub, sweep
from .archive import Archive
from .child import Child, Json, Lost
from .jobs import PLANTED, Job, sanitizer_sample
from .refusal import Refusal
from .results import Results
from .run import CUT_OFF, START_SECONDS, Outcome, Run
from .schedule import tiers

ROOT = Path(__file__).resolve().parents[2]
CONFORMANCE_SHARE = 0.2
CUB_SHARE = 0.2
# The rest are in the log. A summary should survive being cut to its last screens.
MOST_FAILURES_SHOWN = 12
# The emulator is slower than any GPU.
REHEARSAL_PATIENCE = 6
REHEARSAL_FOLDER = "rehearsal"

FINE, FAILED, REFUSED, UNDECIDED, INTERRUPTED = 0, 1, 2, 3, 130


def seconds(text: str) -> float:
    """Such as 480, 480s or 8m."""
    value = float(text[:-1]) * 60 if text.endswith("m") else float(text.removesuffix("s"))
    if not 0 < value < 1e6:
        raise ValueError(text)
    return value


def factor(text: str) -> float:
    if not 0 < float(text) < 1e3:
        raise ValueError(text)
    return float(text)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Verifies and times every stock kernel on a GPU.")
    add = parser.add_argument
    add("--binary", type=Path, default=ROOT / "target/release/tilebake", help="a prebuilt tilebake")
    add("--budget", type=seconds, default="8m", help="the time that it may take, such as 90s (default: 8m)")
    add("--out", type=Path, metavar="DIR", help="results go in DIR/<device>/ (default: measurements)")
    add("--archive", type=Path, metavar="FILE", help="also keep what the run finds in this one zip file")
    add("--merge", type=Path, nargs="+", metavar="FILE", help="run nothing, and add these archives to the results")
    add("--patience", type=factor, metavar="FACTOR", help="multiplies each job's time limit (default: 1)")
    add("--device", help="cuda:N, or the GPU to emulate in a rehearsal (default: cuda:0, or h100)")
    add("--only", action="append", metavar="TEXT", help="keep the jobs whose names contain this; repeatable")
    add("--conformance", type=Path, metavar="DIR", help="first run DIR/run.py on the real driver")
    add("--rehearse", action="store_true", help="on the emulator, small, untimed, and with broken kernels")
    options = parser.parse_args(arguments)
    if options.merge and (options.archive or options.only or options.conformance or options.rehearse):
        parser.error("--merge runs nothing, and takes only --out and --binary")
    options.patience = options.patience or (REHEARSAL_PATIENCE if options.rehearse else 1)
    options.device = options.device or ("h100" if options.rehearse else "cuda:0")
    options.out = options.out or ROOT / ("target" if options.rehearse else "measurements")
    if options.rehearse == options.device.lower().startswith("cuda:"):
        parser.error("a rehearsal takes an emulated device, and a real run takes cuda:N")
    if options.rehearse and options.out.resolve() == ROOT / "measurements":
        parser.error("a rehearsal measures nothing, so it does not belong in measurements/")
    return options


def list_jobs(command: list[str], limit: float) -> tuple[Json, list[Job]]:
    try:
        child = Child(command)
        listing = child.answer(min(START_SECONDS, limit))
    except OSError as error:
        raise Refusal(f"{error}; build it with `cargo build --release`, or give --binary") from None
    except Lost as loss:
        raise Refusal(f"{command[0]} did not start: {loss}") from None
    child.stop()
    jobs = [Job(**job) for job in listing["jobs"]]
    return listing["origin"], jobs + sanitizer_sample(jobs)


def find_tool(name: str) -> str | None:
    toolkits = [os.environ.get("CUDA_HOME", ""), "/usr/local/cuda"]
    folders = [*os.get_exec_path(), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    return shutil.which(name, path=os.pathsep.join(folders))


def run_conformance(folder: Path, results: Results, limit: float) -> bool:
    command = [sys.executable, "-u", str(folder / "run.py"), "--driver", "libcuda.so.1", "--timeout", "20"]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=limit, check=False)
        output, passed = done.stdout, done.returncode == 0
    except subprocess.TimeoutExpired as late:
        output, passed = (late.stdout or b"") + b"\ncut short by the budget", False
    text = output.decode(errors="replace").strip()
    results.log(text)
    print("conformance:", text.rpartition("\n")[2])
    return passed


def summarise(jobs: list[Job], sweeps: list[sweep.Sweep], run: Run) -> None:
    outcomes = run.outcomes
    rows = [outcome.row for outcome in outcomes if outcome.row and outcome.row["time_us"]]
    for row in sorted(rows, key=lambda row: row["speedup"] or 0):
        peer = row["peer"].partition(" ")[0]
        versus = f"{row['speedup']:5.2f} x {peer}" if row["speedup"] else row["note"][:60]
        versus += f", {row['copy_share']:.2f} of a copy" if row.get("copy_share") else ""
        versus += f", {row['read_share']:.2f} of a bare read" if row.get("read_share") else ""
        print(f"{row['name']:36}{row['time_us']:10.1f} us  {versus}")

    failures = [outcome for status in ("failed", CUT_OFF) for outcome in outcomes if outcome.status == status]
    for failure in failures[:MOST_FAILURES_SHOWN]:
        print(f"{failure.status.upper()} {failure.job.name}: {failure.detail[:400]}")
    if len(failures) > MOST_FAILURES_SHOWN:
        print(f"and {len(failures) - MOST_FAILURES_SHOWN} more; see log.txt")
    for form in run.forms_put_last:
        print(f"Kernels of the form `{form}` hang, so their jobs were put last.")

    for check, total in Counter(job.check for job in jobs).items():
        counts = Counter(outcome.status for outcome in outcomes if outcome.job.check == check)
        counts["not reached"] = total - sum(counts.values())
        print(f"{check}:", ", ".join(f"{count} {status}" for status, count in sorted(counts.items()) if count))
    for own in sweeps:
        own.summarise()


def verdict(jobs: list[Job], sweeps: list[sweep.Sweep], outcomes: list[Outcome], rehearsal: bool) -> int:
    """A rehearsal must get through all its work, and catch the planted kernels and nothing else."""
    failed = {outcome.job.name for outcome in outcomes if outcome.status == "failed"}
    planted = {job.name for job in jobs if job.kernel.startswith(PLANTED)}
    if failed != planted or any(own.failures for own in sweeps):
        return FAILED
    if any(outcome.status == CUT_OFF for outcome in outcomes):
        return UNDECIDED
    if rehearsal:
        return FINE if len(outcomes) == len(jobs) and all(own.is_over for own in sweeps) else FAILED
    has_found = any(outcome.status == "passed" for outcome in outcomes) or any(own.tally for own in sweeps)
    return FINE if has_found else FAILED


def merge(options: argparse.Namespace) -> int:
    archives = [Archive.read(path) for path in options.merge]
    if options.out.resolve() == ROOT / "measurements" and any(own.device == REHEARSAL_FOLDER for own in archives):
        raise Refusal("a rehearsal measures nothing, so it does not belong in measurements/")
    for own in archives:
        print(own.merge(options.out, options.binary))
    return FINE


def open_results(options: argparse.Namespace, origin: Json, jobs: list[Job]) -> Results:
    """With all that earlier runs have left: in the folder or else in measurements/, and in the archive."""
    kept = Archive.read(options.archive) if options.archive and options.archive.exists() else None
    if kept and kept.device != origin["folder"]:
        raise Refusal(f"`{options.archive}` has results for {kept.device}, not {origin['folder']}; name another file")
    folder = options.out / origin["folder"]
    earlier = folder if (folder / "checks.csv").exists() else ROOT / "measurements" / origin["folder"]
    results = Results(folder, None if options.rehearse else earlier, origin, jobs)
    if kept:
        kept.resume(results, options.binary)
    return results


def check(options: argparse.Namespace) -> int:
    deadline = time.monotonic() + options.budget
    command = [str(options.binary.resolve()), "work", "--root", str(ROOT), "--device", options.device]
    command += ["--rehearse"] if options.rehearse else []
    origin, all_jobs = list_jobs(command, options.budget)
    jobs = [job for job in all_jobs if any(text in job.name for text in options.only or [""])]
    tuner = sweep.Tuner(options.binary.resolve(), ROOT, options.device, options.rehearse, options.patience)
    sweeps = [sweep.Sweep(tuner, kind) for kind in sweep.KINDS]
    sweeps = [own for own in sweeps if any(text in own.name for text in options.only or [""])]
    if not jobs and not sweeps:
        raise Refusal(f"--only matches no job; they have names such as `{all_jobs[0].name}` and `{sweep.NAME}`")

    results = open_results(options, origin, all_jobs)
    print(f"{origin['gpu']}, driver {origin['driver']}: {len(jobs)} jobs, results in {results.folder}", flush=True)
    with archive.kept(options.archive, results) if options.archive else contextlib.nullcontext():
        conforms = not options.conformance or run_conformance(
            options.conformance, results, CONFORMANCE_SHARE * options.budget
        )
        outcomes = work(options, command, results, (jobs, sweeps), deadline)
    status = verdict(jobs, sweeps, outcomes, options.rehearse) if conforms else FAILED
    if options.rehearse and jobs and status == FINE:
        print("The rehearsal caught the planted kernels, and nothing else failed.")
    return status


def work(
    options: argparse.Namespace,
    command: list[str],
    results: Results,
    agenda: tuple[list[Job], list[sweep.Sweep]],
    deadline: float,
) -> list[Outcome]:
    jobs, sweeps = agenda

    def build_cub() -> None:
        if not options.rehearse and any(job.table == "transform" for job in jobs):
            print("CUB:", cub.build(find_tool("nvcc"), ROOT, options.binary, results, CUB_SHARE * options.budget))

    sanitizer = None if options.rehearse else find_tool("compute-sanitizer")
    # nvcc works while the batteries run.
    with ThreadPoolExecutor(1) as builder:
        run = Run(command, sanitizer, results, deadline, options.patience, builder.submit(build_cub).result)
        try:
            run.do(tiers(jobs, sweeps, results.has_passed, os.cpu_count() or 1))
        finally:
            summarise(jobs, sweeps, run)
    return run.outcomes


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return merge(options) if options.merge else check(options)
    except (Refusal, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return REFUSED
    except KeyboardInterrupt:
        return INTERRUPTED
