"""Trains SmolLM2-135M's shape in Lockstep and in eager PyTorch, in turns, and prints the ratios.

Both get the same random weights, tokens and cores. The exit code is 1 if a target is missed.
"""

import argparse
import json
import math
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from runs import HERE, PROGRAM, execute, use_cores, write_rows

LOCKSTEP = [PROGRAM, "train", "--shuffle=false"]
PYTORCH = [sys.executable, str(HERE / "pytorch_eager.py")]
ROWS = 4
ROW_LENGTH = 512
MICRO_BATCHES = (1, 4)
SPEED_TARGET = 1.25


@dataclass
class Run:
    losses: list[float]
    speeds: list[float]
    peak_bytes: int


@dataclass
class Summary:
    trainer: str
    micro_batch: int
    tokens_per_second: float
    slowest: float
    fastest: float
    peak_gb: float


def measure(command: list[str]) -> Run:
    steps, peak_bytes = execute(command)
    # The first step warms up caches, allocators and generated code.
    speeds = [ROWS * ROW_LENGTH / step["seconds"] for step in steps[1:]]
    return Run([step["loss"] for step in steps], speeds, peak_bytes)


def prepare(folder: Path, steps: int) -> list[str]:
    """Writes tokens and weights, and returns the options that name them."""
    data = write_rows(folder / "rows.jsonl", HERE, ROWS * steps, ROW_LENGTH)
    unchanged = ["--init=random", "--lr=0", "--steps=1", "--global-batch=1", "--seq-len=2"]
    measure([*LOCKSTEP, *unchanged, f"--model={HERE}", f"--data={data}", f"--out={folder}/start"])
    return [f"--model={folder}/start/model", f"--data={data}"]


def run_both(options: list[str], out: Path) -> dict[str, Run]:
    ours = measure([*LOCKSTEP, *options, f"--out={out}"])
    shutil.rmtree(out)
    theirs = measure([*PYTORCH, *options])
    pairs = zip(ours.losses, theirs.losses, strict=True)
    if not all(math.isclose(a, b, rel_tol=1e-4) for a, b in pairs):
        sys.exit(f"the losses differ: Lockstep {ours.losses}, PyTorch {theirs.losses}")
    return {"lockstep": ours, "pytorch": theirs}


def summarise(trainer: str, micro_batch: int, runs: list[Run]) -> Summary:
    speeds = [round(speed, 1) for run in runs for speed in run.speeds]
    peak_gb = round(max(run.peak_bytes for run in runs) / 1e9, 2)
    median = round(statistics.median(speeds), 1)
    return Summary(trainer, micro_batch, median, min(speeds), max(speeds), peak_gb)


def compare(summaries: list[Summary]) -> dict[str, float]:
    """Each trainer's fastest setting against the other's, and the worst ratio of memory."""
    ours = [summary for summary in summaries if summary.trainer == "lockstep"]
    theirs = [summary for summary in summaries if summary.trainer == "pytorch"]
    speed = max(s.tokens_per_second for s in ours) / max(s.tokens_per_second for s in theirs)
    memory = max(a.peak_gb / b.peak_gb for a, b in zip(ours, theirs, strict=True))
    return {"speed_ratio": round(speed, 3), "memory_ratio": round(memory, 3)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=3, help="per run; the first is not timed")
    options = parser.parse_args()
    if options.steps < 2 or options.rounds < 1:
        parser.error("expected at least 2 steps and at least 1 round")
    use_cores(options.cores)

    summaries = []
    with tempfile.TemporaryDirectory() as name:
        shared = prepare(Path(name), options.steps)
        shared += [f"--global-batch={ROWS}", f"--threads={options.cores}", "--lr=1e-4"]
        for micro_batch in MICRO_BATCHES:
            setting = [*shared, f"--micro-batch={micro_batch}"]
            rounds = [run_both(setting, Path(name) / "run") for _ in range(options.rounds)]
            for trainer in rounds[0]:
                summaries.append(summarise(trainer, micro_batch, [r[trainer] for r in rounds]))
                print(json.dumps(vars(summaries[-1])), flush=True)
    ratios = compare(summaries)
    print(json.dumps(ratios))
    return 0 if ratios["speed_ratio"] >= SPEED_TARGET and ratios["memory_ratio"] <= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
