"""Runs contenders in turns, summarises their speed and memory, and compares what they computed."""

import math
import statistics
import sys
from itertools import pairwise
from pathlib import Path

from runs import Line

from versus.launch import Contender, Failure, Run, launch

# By contender: its figures, or why it `failed`.
Summaries = dict[str, Line]
# PyTorch sums a norm's millions of squares in fp32, so it is less exact than a loss.
LEEWAY = {"grad_norm": 100}
UNLIKE = sys.float_info.max  # JSON has no infinity.


def timed_steps(run: Run) -> list[Line]:
    """Two steps warm up. PyTorch's heap still grows in the second, around its new moments."""
    return run.lines[2:] or run.lines[-1:]


def speeds_of(contender: Contender, run: Run) -> list[float]:
    if contender.options.get("task") == "grpo":
        # Only sampled tokens count, since each side's answers have their own lengths.
        answers = contender.options["global_batch"] * contender.options["group_size"]
        return [answers * step["answer_tokens"] / step["seconds"] for step in timed_steps(run)]
    size = contender.options.get("generate_batch")
    if size is None:
        return [step["tokens"] / step["seconds"] for step in timed_steps(run)]
    # Lockstep prints two batches of answers together, so the time between such rounds excludes
    # loading. The first warms up.
    size *= 2
    batches = [run.lines[first : first + size] for first in range(0, len(run.lines), size)]
    return [
        sum(len(line["answer_ids"]) for line in batch)
        / (batch[-1]["arrival"] - before[-1]["arrival"])
        for before, batch in pairwise(batches)
    ]


def computed(run: Run) -> Line:
    names = [name for name in ("loss", "grad_norm", "answer_ids") if name in run.lines[0]]
    return {name: [line[name] for line in run.lines] for name in names}


def differences(ours: Line, theirs: Line) -> dict[str, float]:
    """The largest relative one of losses and of norms, or the share of answers that differ."""

    def largest(name: str) -> float:
        if len(ours[name]) != len(theirs[name]) or None in ours[name] + theirs[name]:
            return UNLIKE
        pairs = list(zip(ours[name], theirs[name], strict=True))
        if name == "answer_ids":
            return float(statistics.mean(a != b for a, b in pairs))
        errors = [abs(b / a - 1) for a, b in pairs]
        return max(errors) if all(map(math.isfinite, errors)) else UNLIKE

    return {name: largest(name) for name in ours}


def agreement(expected: Line, runs: list[Run], tolerance: float) -> Line:
    each = [differences(expected, computed(run)) for run in runs]
    worst = {name: max(found[name] for found in each) for name in expected}
    agrees = all(worst[name] <= tolerance * LEEWAY.get(name, 1) for name in worst)
    return {"differences": worst, "agrees": agrees}


def summarise(contender: Contender, runs: list[Run]) -> Line:
    speeds = [speed for run in runs for speed in speeds_of(contender, run)]
    summary: Line = {
        "tokens_per_second": statistics.median(speeds),
        "slowest": min(speeds),
        "fastest": max(speeds),
        "samples": speeds,
        "peak_bytes_per_rank": max(run.peak_bytes for run in runs) or None,
        "ranks": contender.ranks,
        "options": {k: v for k, v in contender.options.items() if not isinstance(v, Path)},
        "environment": contender.environment,
    }
    steps = [line for run in runs for line in timed_steps(run) if "seconds" in line]
    if steps:
        summary["step_seconds"] = statistics.median(step["seconds"] for step in steps)
        waits = [1 - step["time"]["compute"] / step["seconds"] for step in steps]
        if contender.ranks > 1 and contender.options["device"] == "cpu":
            summary["waiting_share"] = statistics.median(waits)
        summary |= computed(runs[0])
    # Lockstep counts a step's operations, and reports them as a share of the peak that it was told.
    if shares := [s["mfu"] * s["seconds"] / s["tokens"] for s in steps if s.get("mfu")]:
        peak = contender.options.get("peak_tflops", 0) * 1e12 * contender.ranks
        summary["operations_per_token"] = statistics.median(shares) * peak
    return summary


class Measurements:
    """The runs of contenders that all do the same work."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.contenders: dict[str, Contender] = {}
        self.runs: dict[str, list[Run]] = {}
        self.failures: dict[str, str] = {}

    def run(self, name: str, contender: Contender) -> None:
        self.contenders[name] = contender
        try:
            run = launch(contender, self.patience)
            if not run.lines:
                raise Failure("it printed no result")
        except Failure as failure:
            self.failures[name] = str(failure)
            print(f"  {name} failed: {failure}", file=sys.stderr)
            return
        self.runs.setdefault(name, []).append(run)
        speeds = ", ".join(f"{speed:.1f}" for speed in speeds_of(contender, run))
        print(f"  {name}: {speeds} tokens/s, {run.peak_bytes / 1e9:.2f} GB", file=sys.stderr)

    def alternate(self, contenders: dict[str, Contender], rounds: int) -> Summaries:
        for turn in range(rounds):
            for name, contender in contenders.items():
                if name not in self.failures and not (contender.once and turn > 0):
                    self.run(name, contender)
        return self.summaries()

    def summaries(self) -> Summaries:
        summaries: Summaries = {}
        reference = None
        for name, contender in self.contenders.items():
            if name in self.failures:
                summaries[name] = {"failed": self.failures[name]}
                continue
            runs = self.runs[name]
            summaries[name] = summarise(contender, runs)
            if contender.tolerance is None:
                continue
            if reference is None:
                reference = name
                continue
            expected = computed(self.runs[reference][0])
            summaries[name]["compared_with"] = reference
            summaries[name] |= agreement(expected, runs, contender.tolerance)
        return summaries
