"""Measures the share of a step that goes into the digest, the logs and the default checks.

None of them can be turned off, so their time comes from the run's own trace, on the rank where it
is longest. The exit code is 1 if the target is missed.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from runs import HERE, PROGRAM, execute, write_rows

ROWS = 4
ROW_LENGTH = 512
STEPS = 3
USUAL_CHECK_INTERVAL = 100
TARGET = 0.02


def traced_seconds(trace: Path) -> dict[str, float]:
    by_rank: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for event in json.loads(trace.read_text())["traceEvents"]:
        by_rank[event["pid"]][event["name"]] += event.get("dur", 0)
    return {
        name: max(own[name] for own in by_rank.values()) / 1e6
        for name in ("digest", "log", "checks", "reading all weights")
    }


def measure(folder: Path, ranks: int, threads: int) -> dict[str, float]:
    """Nothing is sharded, so every rank hashes and compares all weights."""
    out = folder / f"on-{ranks}"
    data = write_rows(folder / "rows.jsonl", HERE, ROWS * STEPS, ROW_LENGTH)
    recipe = [f"--model={HERE}", "--init=random", f"--data={data}", f"--global-batch={ROWS}"]
    layout = ["--zero=0", f"--threads={threads}", "--check-every=1", f"--trace={STEPS}"]
    layout += ["--save-every=never"]
    launcher = ["mpirun", "-n", str(ranks), "--bind-to", "none"]
    steps, _ = execute([*launcher, PROGRAM, "train", f"--out={out}", *recipe, *layout])
    each = {name: total / STEPS for name, total in traced_seconds(out / "trace.json").items()}
    reading = each.pop("reading all weights")
    each["checks"] -= reading * (1 - 1 / USUAL_CHECK_INTERVAL)
    step = statistics.median(line["seconds"] for line in steps) - reading
    figures = {"step": step, "reading_all_weights": reading, **each}
    return {"ranks": ranks, **figures, "share": sum(each.values()) / step}


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    shares = []
    with tempfile.TemporaryDirectory() as folder:
        for ranks, threads in ((1, 2), (2, 1)):
            figures = measure(Path(folder), ranks, threads)
            print(json.dumps({name: round(value, 5) for name, value in figures.items()}))
            shares.append(figures["share"])
    return 0 if max(shares) < TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
