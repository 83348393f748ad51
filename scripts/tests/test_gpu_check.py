"""The script's own duties, against a child whose kernels misbehave on request."""

import contextlib
import csv
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import zipfile
from pathlib import Path
from unittest import mock

from gpu_check import archive, jobs, main, tables

FAKE = Path(__file__).with_name("fake_tilebake")


class Files(unittest.TestCase):
    def test_a_file_keeps_its_mode_and_its_links_and_no_draft_is_left(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file, link = Path(folder, "file"), Path(folder, "link")
            file.touch(0o600)
            link.symlink_to(file)
            tables.replace(link, b"new")
            with (
                mock.patch.object(Path, "replace", side_effect=KeyboardInterrupt),
                self.assertRaises(KeyboardInterrupt),
            ):
                tables.replace(link, b"newer")
            self.assertEqual((file.read_bytes(), file.stat().st_mode & 0o777), (b"new", 0o600))
            self.assertEqual(sorted(os.listdir(folder)), ["file", "link"])


class GpuCheck(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.out = Path(scratch.name)
        self.tools = {}

    def check(self, kernels, *arguments, ptx="00"):
        said = io.StringIO()
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, KERNELS=kernels, PTX=ptx))
            stack.enter_context(mock.patch.object(main, "find_tool", self.tools.get))
            stack.enter_context(mock.patch.object(os, "cpu_count", lambda: 2))
            stack.enter_context(contextlib.redirect_stdout(said))
            stack.enter_context(contextlib.redirect_stderr(said))
            status = main.main(["--binary", str(FAKE), "--out", str(self.out), *map(str, arguments)])
        return status, said.getvalue()

    def rows(self, name):
        with (self.out / "fake" / name).open() as file:
            return list(csv.DictReader(file))

    def statuses(self, check):
        return {row["kernel"]: row["status"] for row in self.rows("checks.csv") if row["check"] == check}

    def order(self):
        """The jobs and sweeps of the last run."""
        log = (self.out / "fake/log.txt").read_text()
        return ["".join(name) for name in re.findall(r"^\w+ +(.*) \([\d.]+ s\)|^# (sweep \w+) took", log, re.MULTILINE)]

    def with_tool(self, name, script):
        path = self.out / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        self.tools[name] = str(path)

    def test_a_hang_a_death_and_a_fault_are_one_named_failure_each(self):
        with mock.patch.dict(jobs.LIMIT_SECONDS, battery=3):
            status, said = self.check("hangs dies faults good")
        self.assertEqual(status, 1)
        self.assertEqual(
            self.statuses("battery"), {"hangs": "failed", "dies": "failed", "faults": "failed", "good": "passed"}
        )
        self.assertEqual(self.statuses("races")["hangs"], "skipped")
        self.assertIn("FAILED battery hangs: no result in 3 s", said)
        self.assertIn("FAILED battery dies: the process ended with status 7: last words", said)
        self.assertEqual(self.rows("gemm.csv")[0]["speedup"], "1.5")
        self.assertNotIn("\r", said)
        self.assertEqual(
            sorted(os.listdir(self.out / "fake")),
            ["checks.csv", "gemm.csv", "log.txt", "sweep", "transform.csv", "tuning.toml"],
        )

    def test_a_job_that_the_budget_cuts_off_is_neither_failed_nor_fine(self):
        status, said = self.check("good hangs late", "--budget", "5s", "--only", "battery")
        self.assertEqual((status, self.statuses("battery")), (3, {"good": "passed"}))
        self.assertIn("CUT OFF battery hangs: no result in", said)
        self.assertIn("battery: 1 cut off, 1 not reached, 1 passed", said)

    def test_a_form_goes_last_after_two_hangs(self):
        with mock.patch.dict(jobs.LIMIT_SECONDS, battery=1):
            status, said = self.check("hangs1.ring first.ring hangs2.ring second.ring good.flat", "--patience", "2")
        self.assertEqual(status, 1)
        self.assertIn("hangs2.ring: no result in 2 s", said)
        self.assertIn("`gemm ring` hang", said)
        batteries = [f"battery {kernel}" for kernel in ["hangs1.ring", "first.ring", "hangs2.ring", "good.flat"]]
        others = ["bench gemm only", "bench transform triad", "races good.flat"]
        self.assertEqual(self.order()[:7], [*batteries, *others])
        sweeps = ["sweep transform", "sweep spmv", "sweep attention"]
        self.assertEqual(self.order()[7:12], [*sweeps, "battery second.ring", "sweep gemm"])
        self.assertEqual(self.statuses("races")["second.ring"], "passed")

    def test_what_has_passed_with_the_same_ptx_goes_last(self):
        arguments = ["--only", "battery", "--only", "races", "--only", "gemm"]
        self.check("faults old", "--only", "battery", "--only", "bench")
        self.check("faults new old", *arguments)
        fresh = ["battery faults", "battery new", "sweep gemm", "races faults", "races new", "races old"]
        self.assertEqual(self.order(), [*fresh, "battery old", "bench gemm only"])
        self.check("faults new old", *arguments, ptx="01")
        self.assertEqual(self.order()[:4], ["battery faults", "battery new", "battery old", "bench gemm only"])

    def test_archives_from_one_start_merge_without_undoing_each_other(self):
        home = self.out
        self.check("a b faults")
        self.assertIn("bench gemm only", [row["check"] for row in self.rows("checks.csv")])
        for kernel, ptx in [("a", "0a"), ("b", "0b")]:
            self.out = shutil.copytree(home / "fake", home / kernel / "fake").parent
            only = ["--only", f"battery {kernel}", *(["--only", "gemm"] if kernel == "a" else [])]
            self.check("c a b", *only, "--archive", home / f"{kernel}.zip", ptx=ptx)
        self.out = home
        status, said = self.check("", "--merge", home / "a.zip", home / "b.zip")
        self.assertEqual(status, 0)
        self.assertIn("Merged 1 checks, 1 benchmarks and 1 sweeps into", said)
        hashes = {row["kernel"]: row["ptx_hash"] for row in self.rows("checks.csv") if row["check"] == "battery"}
        self.assertEqual(hashes, {"a": "0a", "b": "0b", "faults": "00"})
        self.assertEqual([(row["time_us"], row["ptx_hash"]) for row in self.rows("gemm.csv")], [("2.0", "0a")])
        self.assertNotIn("bench gemm only", [row["check"] for row in self.rows("checks.csv")])
        self.assertEqual(sorted(os.listdir(home / "fake/sweep")), ["a.toml", "c.toml"])
        self.assertEqual(set((home / "fake/tuning.toml").read_text().split()), {"a", "c"})

    def test_a_run_goes_on_from_its_archive(self):
        path = self.out / "run.zip"
        self.check("a b", "--only", "battery a", "--only", "gemm", "--archive", path)
        shutil.rmtree(self.out / "fake")
        self.check("a b", "--only", "battery", "--archive", path)
        self.assertEqual(self.order()[-2:], ["battery b", "battery a"])
        kept = archive.Archive.read(path)
        self.assertEqual([len(kept.tables[name]) for name in ["checks.csv", "gemm.csv"]], [2, 1])
        self.assertEqual(sorted(kept.files), ["log.txt", "sweep/a.toml", "tuning.toml"])

    def test_the_archive_is_whole_while_a_run_goes_on_and_after_it_is_stopped(self):
        path = self.out / "run.zip"
        command = [sys.executable, FAKE.parents[1] / "gpu-check", "--binary", FAKE, "--out", self.out]
        command += ["--archive", path, "--only", "battery", "--patience", "10"]
        with subprocess.Popen(command, env=os.environ | {"KERNELS": "good hangs"}, stdout=subprocess.PIPE) as run:
            while run.poll() is None and not (path.exists() and archive.Archive.read(path).tables["checks.csv"]):
                time.sleep(0.05)
            run.send_signal(signal.SIGTERM)
            said = run.communicate()[0]
        self.assertEqual(run.returncode, 130)
        self.assertIn(b"CUT OFF battery hangs", said)
        self.assertIn(b"cut off battery hangs", archive.Archive.read(path).files["log.txt"])

    def test_a_file_that_is_no_archive_of_this_device_is_refused_and_kept(self):
        path, checks = self.out / "run.zip", {"fake/checks.csv": ""}
        for members, cause in [
            ({}, "one device"),
            ({**checks, "other/checks.csv": ""}, "one device"),
            ({**checks, "fake/../notes.csv": ""}, "it holds `fake/../notes.csv`"),
            ({"fake/checks.csv": "kernel\na\n"}, "lacks one of the columns"),
            (None, "not a zip file"),
        ]:
            with zipfile.ZipFile(path, "w") as file:
                for name, text in (members or {}).items():
                    file.writestr(name, text)
            data = path.read_bytes()[: 10 if members is None else None]
            path.write_bytes(data)
            for option in ["--merge", "--archive"]:
                status, said = self.check("good", option, path)
                self.assertEqual((status, os.listdir(self.out), path.read_bytes()), (2, ["run.zip"], data))
                self.assertIn(cause, said)
        with zipfile.ZipFile(path, "w") as file:
            file.writestr("rehearsal/checks.csv", "")
        self.assertIn("has results for rehearsal, not fake", self.check("good", "--archive", path)[1])
        with mock.patch.object(main, "ROOT", self.out.resolve()):
            self.assertIn("measures nothing", self.check("", "--merge", path, "--out", self.out / "measurements")[1])
        self.assertIn("absent.zip", self.check("", "--merge", self.out / "absent.zip")[1])

    def test_a_short_run_keeps_earlier_rows_of_kernels_that_still_exist(self):
        self.check("gone good")
        self.check("new good", "--only", "battery new")
        self.assertEqual(self.statuses("battery"), {"good": "passed", "new": "passed"})
        self.assertEqual(self.rows("gemm.csv")[0]["time_us"], "2.0")
        self.assertEqual([(row["name"], row["time_us"]) for row in self.rows("transform.csv")], [("triad", "2.0")])

    def test_a_kernel_that_fails_in_a_benchmark_has_no_time_and_is_marked(self):
        self.check("faults", "--only", "bench")
        self.assertEqual(self.rows("gemm.csv")[0]["time_us"], "")
        self.assertEqual(self.statuses("bench gemm only"), {"faults": "failed"})
        self.assertTrue(self.rows("checks.csv")[0]["detail"].startswith("'="))

    def test_the_sanitizer_has_the_last_word(self):
        for report, status, expected in [
            ("0 errors", 0, "passed"),
            ("Invalid __global__ write", 86, "failed"),
            ("Device not supported", 86, "skipped"),
        ]:
            self.setUp()
            self.with_tool("compute-sanitizer", f'echo "{report}" > "$4"\nshift 6\n"$@"\nexit {status}')
            _, said = self.check("good", "--only", "memcheck")
            self.assertEqual(self.statuses("memcheck"), {"good": expected})
            self.assertEqual(report in said, expected == "failed")

    def test_a_sanitizer_that_runs_out_of_time_has_not_passed(self):
        self.with_tool("compute-sanitizer", 'shift 6\n"$@"')
        with mock.patch.dict(jobs.LIMIT_SECONDS, memcheck=1):
            status, said = self.check("hangs", "--only", "memcheck")
        self.assertEqual((status, self.statuses("memcheck")), (3, {}))
        self.assertIn("memcheck: 1 cut off", said)

    def test_a_sweep_that_runs_out_of_time_has_more_turns_and_says_what_is_left(self):
        self.assertIn("0 failed\n", self.check("resumes", "--only", "sweep gemm")[1])
        self.assertEqual(self.order(), ["sweep gemm"] * 2)
        self.assertIn("0 failed, 5 not finished\n", self.check("lingers", "--only", "sweep gemm")[1])

    def test_the_sweep_can_run_alone_and_a_wrong_candidate_fails_the_run(self):
        status, said = self.check("good", "--only", "sweep", "--budget", "9m")
        self.assertEqual((status, self.rows("checks.csv")), (0, []))
        self.assertIn("sweep gemm: 2 tuned", said)
        log = (self.out / "fake/log.txt").read_text()
        self.assertRegex(log, r"--budget 1[23]\d.\ds .* --only transform ")
        self.assertRegex(log, r"--budget 3[56]\d.\ds .* --generated \d+ --only spmv ")
        self.assertRegex(log, r"--budget 5[34]\d.\ds .* --only attention ")
        self.assertRegex(log, f"--budget 5[34]\\d.\\ds --measurements {self.out} .* --shapes ")

        status, said = self.check("mistunes")
        self.assertEqual(status, 1)
        self.assertIn("sweep spmv: tuned_1 failed: D[0, 0] is wrong", said)
        self.assertNotIn("sweep", self.check("good", "--only", "battery")[1])

    def test_cub_is_built_beside_the_binary_and_is_not_needed(self):
        arguments = ["--binary", str(shutil.copy(FAKE, self.out)), "--only", "triad"]
        self.assertIn("CUB: nvcc was not found", self.check("good", *arguments)[1])

        self.with_tool("nvcc", 'echo "$@" > "$2"')
        self.assertIn("1.50 x CUB", self.check("good", *arguments)[1])
        self.assertIn("benchmarks/cub_transform.cu", (self.out / "libtilebake_cub.so").read_text())
        self.assertNotIn("CUB", self.check("good", "--only", "bench gemm only")[1])

        self.with_tool("nvcc", "echo no such header; exit 1")
        status, said = self.check("good", *arguments)
        self.assertEqual(status, 0)
        self.assertIn("CUB: nvcc failed", said)
        self.assertIn("no such header", (self.out / "fake/log.txt").read_text())

    def test_a_run_that_cannot_start_says_why(self):
        self.assertIn("cargo build --release", self.check("good", "--binary", "absent")[1])
        self.assertIn("matches no job", self.check("good", "--only", "absent")[1])
        self.assertIn("did not start", self.check("")[1])


if __name__ == "__main__":
    unittest.main()
