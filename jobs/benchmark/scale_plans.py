"""The step time that `plan` predicts and the layout that it chooses, against real runs."""

import itertools
import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace

from runs import Line
from scale_runs import Runner, Work, median_ratio
from versus.cluster import Cluster

MOST_ERROR = 0.2
MOST_SLOWDOWN = 1.1

USUAL = Work()
ON_DISK = "--offload-optimizer=disk --offload-params=disk"
LAYOUTS = [
    (USUAL, 1, "--zero=0"),
    (USUAL, 1, "--recompute=full"),
    (USUAL, 1, "--lora-rank=16"),
    (USUAL, 1, "--precision=bf16"),
    (replace(USUAL, length=32), 1, "--zero=0"),
    (replace(USUAL, rows=1, length=1024), 1, "--zero=0"),
    (USUAL, 1, "--offload-optimizer=host --offload-params=host --wave=1"),
    (USUAL, 1, f"{ON_DISK} --wave=1"),
    (USUAL, 1, f"{ON_DISK} --offload-activations=disk --wave=4"),
    (USUAL, 2, "--zero=0"),
    (USUAL, 2, "--zero=1"),
    (USUAL, 2, "--zero=2 --wave=1"),
    (USUAL, 2, "--zero=3 --wave=1"),
    (USUAL, 2, "--zero=3 --wave=2 --recompute=full"),
    (replace(USUAL, unequal_rows=True, steps=10), 2, "--zero=1"),
]


def comparison(
    runner: Runner, work: Work, ranks: int, layout: str, launcher: list[str] | None = None
) -> Line:
    nodes = " --ranks-per-node=1" if launcher else ""
    plans, measured = [], []
    for _ in range(runner.rounds):
        plans.append(runner.plan(work, ranks, layout + nodes)["step"])
        measured.append(runner.train(work, ranks, layout, launcher).step_seconds())
    predicted = [plan["seconds"] for plan in plans]
    error = median_ratio(predicted, measured) - 1
    return {
        "step": f"{work.rows} x {'up to ' if work.unequal_rows else ''}{work.length}",
        "ranks": ranks,
        "layout": layout,
        "predicted": round(statistics.median(predicted), 3),
        "measured": round(statistics.median(measured), 3),
        "error": round(error, 3),
        "largest_part": plans[0]["largest_part"],
        "met": abs(error) <= MOST_ERROR,
    }


def predictions(runner: Runner) -> Iterator[Line]:
    for work, ranks, layout in LAYOUTS:
        yield comparison(runner, work, ranks, layout)


def throttled(runner: Runner) -> Iterator[Line]:
    """Two Slurm nodes on this machine, each sending at 400 Mbit/s."""
    cluster = Cluster(runner.folder / "cluster")
    launcher = cluster.one_rank_on_each_node()
    cluster.do("up")
    try:
        cluster.do("rate", "400mbit")
        for layout in ("--zero=1 --wave=1", "--zero=3 --wave=1", "--zero=3 --wave=2"):
            yield comparison(runner, USUAL, 2, f"{layout} --link-rate=0.05", launcher)
    finally:
        cluster.do("down")


def as_typed(layout: Line) -> str:
    names = ("zero", "wave", "recompute", "offload_optimizer", "offload_params")
    return " ".join(
        f"--{name.replace('_', '-')}={layout[name]}" for name in (*names, "offload_activations")
    )


def rivals(runner: Runner, work: Work, ranks: int, tiers: list[str], budget: int) -> list[str]:
    """Each stage, tier and recomputation that fits, with a wave of 1 and the longest that fits.

    Activations stay where they are: recomputation frees nearly as much of them.
    """
    found = []
    stages = [0] if ranks == 1 else [0, 1, 2, 3]
    waves = [wave for wave in (1, 2, 4, 8) if wave * ranks <= work.rows]
    homes = [("none", "none")] + [(tier, params) for tier in tiers for params in ("none", tier)]
    recomputations = ("none", "selective", "full")
    for zero, recompute, (optimizer, params) in itertools.product(stages, recomputations, homes):
        layout = {"zero": zero, "recompute": recompute, "offload_activations": "none"}
        layout |= {"offload_optimizer": optimizer, "offload_params": params}
        typed = [as_typed(layout | {"wave": wave}) for wave in waves]
        fitting = [each for each in typed if needs(runner, work, ranks, each) <= budget]
        found += sorted({*fitting[:1], *fitting[-1:]})
    return found


def needs(runner: Runner, work: Work, ranks: int, layout: str) -> int:
    """With rates given, the plan measures nothing."""
    plan = runner.plan(work, ranks, f"{layout} --compute-rate=1 --memory-rate=1 --disk-rate=1")
    return int(plan["needs"]["host"])


def contest(runner: Runner, work: Work, ranks: int, memory: str, budget: int, disk: bool) -> Line:
    options = f"--host-memory={budget}B" + (f" --offload-dir={runner.folder}" if disk else "")
    tried = rivals(runner, work, ranks, ["disk"] if disk else [], budget)
    # The luckiest of many short runs is too fast, so the two best are timed anew.
    short = replace(work, steps=3)
    finalists = sorted(tried, key=lambda layout: runner.train(short, ranks, layout).step_seconds())
    chosen = as_typed(runner.plan(work, ranks, options)["layout"])
    if as_typed(runner.train(replace(work, steps=1), ranks, options).plan["layout"]) != chosen:
        sys.exit(f"train did not choose what plan did: {chosen}")
    times: dict[str, list[float]] = {layout: [] for layout in (finalists[0], chosen, finalists[1])}
    for _ in range(runner.rounds + 2):
        for layout, of_layout in times.items():
            of_layout.append(runner.train(short, ranks, layout).step_seconds())
    best = max(times, key=lambda layout: median_ratio(times[chosen], times[layout]))
    ratio = median_ratio(times[chosen], times[best])
    return {
        "ranks": ranks,
        "memory": memory,
        "budget_mb": round(budget / 1e6),
        "tried": len(tried),
        "automatic": chosen,
        "best": best,
        "seconds": [round(statistics.median(times[layout]), 3) for layout in (chosen, best)],
        "ratio": round(ratio, 3),
        "met": ratio <= MOST_SLOWDOWN,
    }


def choices(runner: Runner) -> Iterator[Line]:
    work = replace(USUAL, rows=8, length=96)
    for ranks, disk in ((2, False), (1, True)):
        plainest = needs(runner, work, ranks, "--compact-gradients=false --wave=1")
        if ranks > 1:
            yield contest(runner, work, ranks, "ample", 4 * plainest, disk)
        yield contest(
            runner, work, ranks, "tight", plainest * (95 if ranks > 1 else 80) // 100, disk
        )
