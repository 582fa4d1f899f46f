"""How time and memory grow with layers, batch, steps and row length."""

import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from runs import Line
from scale_runs import Runner, Work, median_ratio

MOST_TIME_RATIO = 11
# Resident memory moves by a few pages of the allocator's and the libraries'.
MOST_MEMORY_DRIFT = 1 << 20
MOST_SLOPE_RATIO = 1.1


def time_line(ranks: int, what: str, small: list[float], large: list[float]) -> Line:
    ratio = median_ratio(large, small)
    return {
        "ranks": ranks,
        "ten_times_the": what,
        "seconds": [round(statistics.median(times), 4) for times in (small, large)],
        "ratio": round(ratio, 2),
        "met": ratio <= MOST_TIME_RATIO,
    }


def layers_and_batch(runner: Runner) -> Iterator[Line]:
    """The head is small, so that its constant time does not flatter the ratio."""
    small = Work(width=256, vocabulary=256, rows=2, length=128, steps=12)
    works = [replace(small, layers=40, steps=3), small, replace(small, rows=20, steps=3)]
    for ranks, layout in ((1, "--zero=0"), (2, "--zero=3 --wave=1")):
        rounds = [
            [runner.train(work, ranks, layout).step_seconds() for work in works]
            for _ in range(runner.rounds + 2)
        ]
        deep, base, wide = map(list, zip(*rounds, strict=True))
        yield time_line(ranks, "layers", base, deep)
        yield time_line(ranks, "batch", base, wide)


def steps(runner: Runner) -> Iterator[Line]:
    """A tiny model, so that whatever a step leaves behind shows.

    Runs of 1,000 steps follow each other on another core for as long as that of 10,000 lasts, so
    that both meet the same changes in the machine's speed.
    """
    long = Work(width=48, layers=1, vocabulary=256, rows=2, length=16, steps=10_000)
    cores = sorted(os.sched_getaffinity(0))

    def train(work: Work, core: int, ranks: int, layout: str) -> list[Line]:
        launcher = ["taskset", "-c", str(core), "mpirun", "-n", str(ranks), "--bind-to", "none"]
        return replace(runner, cores=1).train(work, ranks, layout, launcher).steps

    def seconds(log: list[Line]) -> float:
        return float(sum(step["seconds"] for step in log))

    runner.recipe(long)
    for ranks, layout in ((1, "--offload-optimizer=host"), (2, "--zero=3")):
        with ThreadPoolExecutor() as pool:
            running = pool.submit(train, long, cores[0], ranks, layout)
            short: list[float] = []
            while not short or not running.done():
                short.append(seconds(train(replace(long, steps=1000), cores[-1], ranks, layout)))
        log = running.result()
        yield time_line(ranks, "steps", [statistics.mean(short)], [seconds(log)])
        early, late = log[999]["memory"]["host"], log[-1]["memory"]["host"]
        yield {
            "ranks": ranks,
            "peak_mb_after_1000_and_10000_steps": [round(early / 1e6, 2), round(late / 1e6, 2)],
            "met": late - early <= MOST_MEMORY_DRIFT,
        }


def row_length(runner: Runner) -> Iterator[Line]:
    """Scores of all pairs of tokens would make the second slope three times the first."""
    lengths = [1024, 4096, 12288]
    works = [Work(width=192, layers=4, rows=1, length=length, steps=1) for length in lengths]
    peaks = [runner.train(work, 1, "--zero=0").steps[-1]["memory"]["host"] for work in works]
    slopes = [(peaks[i + 1] - peaks[i]) / (lengths[i + 1] - lengths[i]) for i in (0, 1)]
    yield {
        "row_lengths": lengths,
        "peak_mb": [round(peak / 1e6, 1) for peak in peaks],
        "bytes_per_further_token": [round(slope) for slope in slopes],
        "met": slopes[1] <= MOST_SLOPE_RATIO * slopes[0],
    }
