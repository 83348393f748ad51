#!/usr/bin/env python3
"""Compares this example with llama.cpp on the CPU, in speed and in the distance of its logits.

It needs NumPy and llama-cpp-python, whose bindings it points at the given build of llama.cpp.
"""

# Only this script needs llama_cpp, so it may be absent where it is type-checked.
# mypy: disable-error-code="import-not-found"

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).parent
KINDS = ["Q8_0", "Q4_0", "Q4_K_M"]
PHASES = ["prefill", "decode"]

Logits = NDArray[np.float32]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def build() -> Path:
    """Our side, benches/measure.rs."""
    manifest = f"--manifest-path={HERE / 'Cargo.toml'}"
    options = ["--no-default-features", "--no-run", "--bench=measure", "--message-format=json"]
    messages = map(json.loads, output("cargo", "bench", manifest, *options).splitlines())
    return next(Path(own["executable"]) for own in messages if is_bench(own))


def is_bench(message: dict[str, dict[str, list[str]]]) -> bool:
    return message.get("target", {}).get("kind") == ["bench"]


def our_rates(measure: Path, model: Path, threads: int) -> list[float]:
    rates = json.loads(output(measure, model, f"--threads={threads}", "--repetitions=1"))
    return [rates[phase][0] for phase in PHASES]


def their_rates(folder: Path, model: Path, threads: int, flash: str) -> list[float]:
    options = ["-t", str(threads), "-fa", flash, "-p", "512", "-n", "128", "-r", "1", "-o", "json"]
    tests = json.loads(output(folder / "llama-bench", "-m", model, *options))
    return [test["avg_ts"] for test in tests]


def compare_speed(measure: Path, folder: Path, models: Path, threads: int, rounds: int) -> None:
    """Each program takes its turn in each round. llama.cpp gets the better of its two attentions."""
    ratios: dict[str, list[float]] = {phase: [] for phase in PHASES}
    for kind in KINDS:
        model = models / f"{kind}.gguf"
        runs = [
            [our_rates(measure, model, threads)]
            + [their_rates(folder, model, threads, flash) for flash in ["on", "off"]]
            for _ in range(rounds)
        ]
        for phase, (ours, *theirs) in zip(PHASES, np.median(runs, axis=0).T):
            ratios[phase].append(ours / max(theirs))
            rates = f"{ours:.0f} tokens/s, llama.cpp {max(theirs):.0f}"
            print(f"{kind} {phase}: {rates}, {ratios[phase][-1]:.2f} times", flush=True)
    for phase, own in ratios.items():
        print(f"{phase}: geomean {statistics.geometric_mean(own):.2f}, least {min(own):.2f}")


def our_logits(measure: Path, model: Path, tokens: Sequence[int], threads: int) -> Logits:
    with tempfile.NamedTemporaryFile() as file:
        listed = ",".join(map(str, tokens))
        output(measure, model, f"--threads={threads}", "--tokens", listed, "--logits", file.name)
        return np.fromfile(file.name, np.float32).reshape(len(tokens), -1)


def their_logits(model: Path, tokens: Sequence[int], threads: int) -> Logits:
    from llama_cpp import Llama

    llama = Llama(
        str(model), n_ctx=len(tokens), n_threads=threads, n_threads_batch=threads, logits_all=True, verbose=False
    )
    for token in tokens:
        llama.eval([token])
    return np.array(llama.scores[: len(tokens)], np.float32)


def divergence(reference: Logits, logits: Logits) -> float:
    """KL(reference, logits) in nats, as the mean over the positions."""

    def log_softmax(own: Logits) -> NDArray[np.float64]:
        shifted = own.astype(np.float64) - own.max(axis=1, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))

    p, q = log_softmax(reference), log_softmax(logits)
    return float((np.exp(p) * (p - q)).sum(axis=1).mean())


def compare_logits(measure: Path, models: Path, threads: int) -> None:
    """On the prompts and replies of the tests, fed a token at a time. The reference is llama.cpp's."""
    cases = json.loads((HERE / "tests/llm/reference.json").read_text())["cases"]
    texts = [case["prompt"] + case["reply"] for case in cases]
    bf16 = np.concatenate([their_logits(models / "bf16.gguf", text, threads) for text in texts])
    for kind in KINDS:
        model = models / f"{kind}.gguf"
        ours = np.concatenate([our_logits(measure, model, text, threads) for text in texts])
        theirs = np.concatenate([their_logits(model, text, threads) for text in texts])
        own, other = divergence(bf16, ours), divergence(bf16, theirs)
        figures = f"{own:.5f}, llama.cpp {other:.5f}, {own / other:.2f} times"
        print(f"{kind} KL divergence over {len(bf16)} tokens: {figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama", type=Path, help="the folder with llama-bench and libllama")
    parser.add_argument("models", type=Path, help="one with bf16.gguf, Q8_0.gguf and the others")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5, help="0 compares only the logits")
    parser.add_argument("--measure", type=Path, help="benches/measure.rs, if it is built already")
    arguments = parser.parse_args()
    os.environ["LLAMA_CPP_LIB_PATH"] = str(arguments.llama)
    measure, threads = arguments.measure or build(), arguments.threads
    if arguments.rounds > 0:
        compare_speed(measure, arguments.llama, arguments.models, threads, arguments.rounds)
    compare_logits(measure, arguments.models, threads)


if __name__ == "__main__":
    main()
