"""Measures `report` on a made-up log of a long run, with every field that a run writes."""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from runs import PROGRAM, Line, execute

MOST_SECONDS = 2
MOST_BYTES = 5_000_000
SPIKES = 50
PARTS = ["compute", "collectives", "copies", "disk", "update", "data", "slowest_rank"]
PARTS += ["checkpoint", "evaluation", "checks"]


def line_of(step: int, steps: int, generator: random.Random) -> Line:
    parts = {name: generator.random() / (1 + place**2) for place, name in enumerate(PARTS)}
    seconds = sum(parts.values())
    return {
        "step": step,
        "loss": 2 + 8 / (1 + step / 500) + generator.gauss(0, 0.05),
        "grad_norm": generator.lognormvariate(0, 0.1),
        "lr": 3e-4 * (1 - step / steps),
        "targets": 524_032,
        "digest": f"{generator.getrandbits(64):016x}",
        "seconds": seconds,
        "examples": 256,
        "tokens": 524_288,
        "epoch": step / steps,
        "loss_scale": 65536.0,
        "skipped": False,
        "tokens_per_second": 524_288 / seconds,
        "mfu": 0.05 / seconds,
        "time": parts,
        "memory": {"device": 70_000_000_000, "host": 20_000_000_000, "disk": 90_000_000_000},
    }


def write_run(folder: Path, steps: int) -> dict[str, dict[int, float]]:
    """Returns the spikes, each one step wide, by curve and step."""
    generator = random.Random(0)
    stride = steps // SPIKES
    spikes = {
        name: {
            first + generator.randrange(1, stride // 2): generator.uniform(12, 20)
            for first in range(0, stride * SPIKES, stride)
        }
        for name in ("loss", "grad_norm")
    }
    folder.mkdir()
    with (folder / "metrics.jsonl").open("w") as log, (folder / "eval.jsonl").open("w") as evals:
        for step in range(1, steps + 1):
            line = line_of(step, steps, generator)
            if step % 100 == 0:
                print(json.dumps({"step": step, "loss": line["loss"]}), file=evals)
            line |= {name: heights[step] for name, heights in spikes.items() if step in heights}
            print(json.dumps(line, separators=(",", ":")), file=log)
    return spikes


def count_kept(page: Path, spikes: dict[str, dict[int, float]]) -> int:
    data = page.read_text().partition('type="application/json">')[2].partition("<")[0]
    curves = json.loads(data)["runs"][0]["curves"]
    return sum(
        len(heights.items() & zip(curves[name]["steps"], curves[name]["values"], strict=True))
        for name, heights in spikes.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5, help="the median counts")
    options = parser.parse_args()
    if options.steps < 4 * SPIKES or options.repeats < 1:
        parser.error(f"expected at least {4 * SPIKES} steps and one repeat")
    with tempfile.TemporaryDirectory() as name:
        run, page = Path(name) / "run", Path(name) / "page.html"
        spikes = write_run(run, options.steps)
        timings = []
        for _ in range(options.repeats):
            start = time.perf_counter()
            _, peak = execute([PROGRAM, "report", str(run), "--out", str(page)])
            timings.append(time.perf_counter() - start)
        figures = {
            "steps": options.steps,
            "log_bytes": (run / "metrics.jsonl").stat().st_size,
            "seconds": round(statistics.median(timings), 2),
            "page_bytes": page.stat().st_size,
            "peak_resident": peak,
            "spikes": sum(map(len, spikes.values())),
            "spikes_kept": count_kept(page, spikes),
        }
    print(json.dumps(figures))
    is_small_and_fast = figures["seconds"] <= MOST_SECONDS and figures["page_bytes"] < MOST_BYTES
    if not is_small_and_fast or figures["spikes_kept"] < figures["spikes"]:
        sys.exit(f"expected {MOST_SECONDS} s at most, under {MOST_BYTES} bytes, and every spike")


if __name__ == "__main__":
    main()
