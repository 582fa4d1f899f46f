"""Measures training on one GPU beside torch.compile, and prints each figure with its target.

The targets are for an H100. The exit code is 1 if a measurement fails, not if a target is missed.
"""

import argparse
import itertools
import json
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
# Tokens a second that llmq publishes for one H100. It keeps bf16 optimizer state, all resident.
LLMQ = {"0.5b": 149_000, "1.5b": 59_000, "7b": 13_800}
SECONDS_FOR_7B = 240


class SkippedError(Exception):
    """The host lacks something that a measurement needs."""


class Benchmark:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.deadline = time.monotonic() + options.seconds
        self.program = str(options.build / "bin/lockstep")

    def lines_of(self, command: list[str], count: int) -> list[dict[str, Any]]:
        """Ends the command after `count` lines of JSON, before it would export gigabytes."""
        left = self.deadline - time.monotonic()
        if left < 1:
            raise SkippedError("no time is left")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            timer = threading.Timer(left, process.kill)
            timer.start()
            lines = list(itertools.islice(process.stdout or [], count))
            timer.cancel()
            process.kill()
        print(*lines, sep="", end="", file=sys.stderr, flush=True)
        if len(lines) < count and time.monotonic() >= self.deadline:
            raise SkippedError("time ran out")
        if len(lines) < count:
            raise RuntimeError(f"{' '.join(command[:2])} ended early")
        return [json.loads(line) for line in lines]

    def recipe(self, shape: str) -> list[str]:
        """The options that both trainers take. Every step is the whole of the data."""
        model = self.options.shapes / shape
        vocabulary = range(json.loads((model / "config.json").read_text())["vocab_size"])
        generator = random.Random(0)
        rows = (
            generator.choices(vocabulary, k=self.options.length) for _ in range(self.options.rows)
        )
        data = self.folder / "rows.jsonl"
        data.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))
        micro_batch = f"--micro-batch={self.options.micro_batch}"
        return [f"--model={model}", f"--data={data}", micro_batch, "--lr=1e-4", "--steps=9"]

    def our_options(self, shape: str) -> list[str]:
        sizes = [f"--global-batch={self.options.rows}", f"--seq-len={self.options.length}"]
        return [*self.recipe(shape), *sizes, "--init=random", "--precision=bf16"]

    def speed_of(self, command: list[str], steps: int = 3) -> float:
        # The first step builds graphs and loads kernels.
        seconds: list[float] = [line["seconds"] for line in self.lines_of(command, steps)[1:]]
        tokens: int = self.options.rows * self.options.length
        return tokens / statistics.median(seconds)

    def ours(self, shape: str, *layout: str, steps: int = 3) -> float:
        out = f"--out={tempfile.mkdtemp(dir=self.folder)}/run"
        options = [*self.our_options(shape), *layout, out, "--save-every=never"]
        return self.speed_of([self.program, "train", *options], steps)

    @cached_property
    def resident(self) -> float:
        return self.ours("0.5b", "--offload-optimizer=none", "--offload-params=none")

    def against_pytorch(self) -> float:
        if not all(find_spec(name) for name in ("torch", "transformers")):
            raise SkippedError("it needs PyTorch and transformers")
        peer = [sys.executable, str(HERE / "pytorch_compiled.py"), f"--device={self.options.peer}"]
        return self.resident / self.speed_of([*peer, *self.recipe("0.5b")])

    def share_of_integer_sums(self) -> float:
        timer = str(self.options.build / "jobs/gpu-check/integer_sums")
        config = str(self.options.shapes / "0.5b/config.json")
        seconds: float = self.lines_of([timer, config], 1)[0]["seconds"]
        tokens: int = self.options.micro_batch * self.options.length
        return seconds / (tokens / self.resident)

    def offload_against_resident(self) -> float:
        return self.ours("0.5b", "--offload-optimizer=host") / self.resident

    def offloaded_7b(self) -> float:
        offload = "--offload-optimizer=host"
        plan = [self.program, "plan", *self.our_options("7b"), offload, "--device-memory=72G"]
        fit = subprocess.run(plan, capture_output=True, text=True, check=False)
        if fit.returncode != 0:
            raise SkippedError(fit.stderr.strip())
        if self.deadline - time.monotonic() < SECONDS_FOR_7B:
            raise SkippedError(f"it needs {SECONDS_FOR_7B} s more; raise --seconds")
        return self.ours("7b", offload, steps=2)

    def figures(self) -> list[tuple[str, Callable[[], float], str, float]]:
        return [
            ("0.5B tokens/s", lambda: self.resident, "at least", LLMQ["0.5b"]),
            ("integer sums, share of a step", self.share_of_integer_sums, "under", 0.05),
            ("host offload against resident", self.offload_against_resident, "at least", 0.9),
            ("against torch.compile", self.against_pytorch, "at least", 1.1),
            ("1.5B tokens/s", lambda: self.ours("1.5b"), "at least", LLMQ["1.5b"]),
            ("7B tokens/s, offloaded", self.offloaded_7b, "at least", LLMQ["7b"]),
        ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build-cuda")
    parser.add_argument("--seconds", type=float, default=900, help="for all measurements")
    parser.add_argument("--shapes", type=Path, default=HERE, help="holds 0.5b, 1.5b and 7b")
    parser.add_argument("--rows", type=int, default=512, help="in a step")
    parser.add_argument("--micro-batch", type=int, default=16)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--peer", default="cuda", help="PyTorch's device")
    options = parser.parse_args()

    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for name, measure, relation, target in Benchmark(options, Path(folder)).figures():
            try:
                figure = measure()
                met = figure < target if relation == "under" else figure >= target
                shown = f"{figure:,.0f}" if figure >= 1000 else f"{figure:.3f}"
                outcome = (
                    f"{shown} (H100 target {relation} {target:,}: {'met' if met else 'missed'})"
                )
            except SkippedError as reason:
                outcome = f"skipped: {reason}"
            except (RuntimeError, OSError, ValueError) as error:
                failed = True
                outcome = f"FAILED: {error}"
            print(f"figure: {name}: {outcome}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
