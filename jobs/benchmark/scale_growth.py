"""How time and memory grow with layers, batch, steps and row length."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from runs import Line
from scale_runs import Run, Runner, Work, median_step

MOST_TIME_RATIO = 11
# Resident memory moves by a few pages of the allocator's and the libraries'.
MOST_MEMORY_DRIFT = 1 << 20
MOST_SLOPE_RATIO = 1.1


def time_line(what: str, counts: list[int], seconds: list[float]) -> Line:
    ratio = seconds[1] / seconds[0]
    return {
        "ten_times_the": what,
        "counts": counts,
        "seconds": [round(value, 4) for value in seconds],
        "ratio": round(ratio, 2),
        "met": ratio <= MOST_TIME_RATIO,
    }


def layers_and_batch(runner: Runner) -> Iterator[Line]:
    """The head is small, so that its constant time does not flatter the ratio."""
    small = Work(layers=4, vocabulary=256, rows=2, length=128, steps=12)
    for ranks, layout in ((1, "--zero=0"), (2, "--zero=3 --wave=1")):
        works = [small, replace(small, layers=40, steps=4), replace(small, rows=20, steps=4)]
        runs: list[list[Run]] = [[] for _ in works]
        for _ in range(runner.rounds):
            for work, of_work in zip(works, runs, strict=True):
                of_work.append(runner.train(work, ranks, layout))
        base, deep, wide = map(median_step, runs)
        yield {"ranks": ranks} | time_line("layers", [4, 40], [base, deep])
        yield {"ranks": ranks} | time_line("batch", [2, 20], [base, wide])


def steps(runner: Runner) -> Iterator[Line]:
    """A tiny model, so that whatever a step leaves behind shows."""
    work = Work(width=48, layers=3, vocabulary=256, rows=2, length=16, steps=10_000)
    for ranks, layout in ((1, "--zero=0"), (2, "--zero=3 --offload-optimizer=host")):
        log = runner.train(work, ranks, layout).steps
        # By medians of 100 steps, so that one pause of the machine does not decide.
        seconds = [step["seconds"] for step in log]
        hundreds = [100 * statistics.median(seconds[i : i + 100]) for i in range(0, len(log), 100)]
        line = time_line("steps", [1000, 10_000], [sum(hundreds[:10]), sum(hundreds)])
        yield {"ranks": ranks} | line
        early, late = log[999]["memory"]["host"], log[-1]["memory"]["host"]
        yield {
            "ranks": ranks,
            "peak_mb_after_1000_and_10000_steps": [round(early / 1e6, 2), round(late / 1e6, 2)],
            "met": late - early <= MOST_MEMORY_DRIFT,
        }


def row_length(runner: Runner) -> Iterator[Line]:
    """Scores of all pairs of tokens would make the second slope four times the first."""
    lengths = [512, 2048, 8192]
    works = [Work(width=192, layers=4, rows=1, length=length, steps=1) for length in lengths]
    peaks = [runner.train(work, 1, "--zero=0").steps[-1]["memory"]["host"] for work in works]
    slopes = [(peaks[i + 1] - peaks[i]) / (lengths[i + 1] - lengths[i]) for i in (0, 1)]
    yield {
        "row_lengths": lengths,
        "peak_mb": [round(peak / 1e6, 1) for peak in peaks],
        "bytes_per_further_token": [round(slope) for slope in slopes],
        "met": slopes[1] <= MOST_SLOPE_RATIO * slopes[0],
    }
