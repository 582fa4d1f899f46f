"""Measures offload against resident training, the host's AdamW against PyTorch's, and `plan`
against what runs really take. The exit code is 1 if a target is missed.

It needs 27 GB in --folder for the large model.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from runs import BUILD, HERE, PROGRAM, Line, execute, parse_parts, print_verdicts, write_rows

# By case: the tier, and any options that change the recipe and so the digests.
CASES: dict[str, tuple[str, ...]] = {
    "none": ("none",),
    "host": ("host",),
    "disk": ("disk",),
    "disk, int8 moments": ("disk", "--moments=int8"),
}
SPEED_TARGETS = {"none": 1, "host": 0.95, "disk": 0.85}
DISK_SPEED_AIM = 0.95
DISK_GB_PER_STEP_TARGETS = {"disk": 4.5, "disk, int8 moments": 3}
DISK_PEAK_TARGET = 1000e6
LARGE_PEAK_TARGET = 3e9


@dataclass
class Run:
    steps: list[Line]
    peak_bytes: int
    plan: Line
    resources: Line

    def disk_gb(self) -> float:
        moved = self.resources["moved"]
        return float((moved["disk_read"] + moved["disk_written"]) / 1e9)

    def memory(self) -> Line:
        planned = self.plan["needs"]["host"]
        exact = self.plan["arenas"] == self.resources["arenas"]
        return {
            "peak_mb": round(self.peak_bytes / 1e6),
            "planned_mb": round(planned / 1e6),
            "plan_met": exact and abs(planned - self.peak_bytes) <= 0.05 * self.peak_bytes + 150e6,
        }


def judge_step(line: Line) -> Line:
    tier = CASES[line["offload"]][0]
    fast = line["of_resident"] >= SPEED_TARGETS[tier]
    if tier != "disk":
        return {"met": fast}
    most_moved = DISK_GB_PER_STEP_TARGETS[line["offload"]]
    small = line["peak_mb"] * 1e6 < DISK_PEAK_TARGET
    return {
        "disk_gb_per_step_target": most_moved,
        "met": fast and small and line["disk_gb_per_step"] <= most_moved,
        "speed_aim_met": line["of_resident"] >= DISK_SPEED_AIM,
    }


@contextmanager
def updater(command: list[str]) -> Iterator[Callable[[], float]]:
    """Starts a program, and gives a call that times one update, in billions of parameters/s."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def update() -> float:
            assert process.stdout is not None
            time.sleep(0.3)  # Until the other's OpenMP threads have stopped spinning.
            print(file=process.stdin, flush=True)
            line = json.loads(process.stdout.readline())
            return float(line["parameters"] / line["seconds"] / 1e9)

        yield update


@dataclass
class Bench:
    folder: Path
    cores: int
    rounds: int

    def train(
        self, model: Path, rows: int, length: int, steps: int, tier: str, *recipe: str
    ) -> Run:
        data = write_rows(self.folder / "rows.jsonl", model, rows * steps, length)
        options = [f"--model={model}", "--init=random", f"--data={data}", "--lr=1e-4"]
        options += [f"--global-batch={rows}", f"--micro-batch={rows}", f"--threads={self.cores}"]
        options += [f"--offload-optimizer={tier}", f"--offload-params={tier}", "--recompute=full"]
        options += ["--offload-activations=none", f"--offload-dir={self.folder}", *recipe]
        [plan], _ = execute([PROGRAM, "plan", "--json", *options])
        out = self.folder / "run"
        options += ["--save-every=never"]
        lines, peak_bytes = execute([PROGRAM, "train", *options, f"--out={out}"])
        resources = json.loads((out / "resources.json").read_text())
        shutil.rmtree(out)
        return Run(lines, peak_bytes, plan, resources)

    def speeds(self, rows: int, length: int, steps: int) -> Iterator[Line]:
        runs: dict[str, list[Run]] = {case: [] for case in CASES}
        digests: dict[tuple[str, ...], str] = {}
        for _ in range(self.rounds):
            for case, of_case in runs.items():
                of_case.append(self.train(HERE, rows, length, steps, *CASES[case]))
                digest = of_case[-1].steps[-1]["digest"]
                if digests.setdefault(CASES[case][1:], digest) != digest:
                    sys.exit("the digests differ")

        # The first step has no update to wait for, and the last waits for two.
        seconds = {
            case: [step["seconds"] for run in of_case for step in run.steps[1:-1]]
            for case, of_case in runs.items()
        }
        for case, of_case in runs.items():
            median = statistics.median(seconds[case])
            largest = max(of_case, key=lambda run: run.peak_bytes)
            waited = largest.resources["seconds_waited"]
            # Loading and exporting move as much in a run of one step.
            start = self.train(HERE, 1, 8, 1, *CASES[case])
            yield {
                "step": f"{rows} x {length}",
                "offload": case,
                "seconds": [round(s, 2) for s in (min(seconds[case]), median, max(seconds[case]))],
                "tokens_per_second": round(rows * length / median, 1),
                "of_resident": round(statistics.median(seconds["none"]) / median, 3),
                "waited_per_step": round(sum(waited.values()) / steps, 2),
                "disk_gb_per_step": round((largest.disk_gb() - start.disk_gb()) / (steps - 1), 3),
                **largest.memory(),
            }

    def disk(self) -> Iterator[Line]:
        file = self.folder / "bandwidth"
        ends = {
            "write": ["if=/dev/zero", f"of={file}", "oflag=direct"],
            "read": [f"if={file}", "of=/dev/null", "iflag=direct"],
        }
        line = {}
        for name, options in ends.items():
            start = time.perf_counter()
            subprocess.run(["dd", "bs=4M", "count=750", "status=none", *options], check=True)
            gigabytes = file.stat().st_size / 1e9
            line[f"disk_{name}_gb_per_second"] = round(gigabytes / (time.perf_counter() - start), 2)
        file.unlink()
        yield line

    def step(self) -> Iterator[Line]:
        return (line | judge_step(line) for line in self.speeds(4, 512, 6))

    def small_step(self) -> Iterator[Line]:
        return self.speeds(1, 128, 8)

    def adamw(self) -> Iterator[Line]:
        # Both run at the speed of memory, which changes within seconds, so they take short turns.
        arguments = [str(HERE / "config.json"), str(self.cores)]
        with (
            updater([str(BUILD / "jobs/benchmark/host_adamw"), *arguments]) as ours,
            updater([sys.executable, str(HERE / "pytorch_adamw.py"), *arguments]) as theirs,
        ):
            pairs = [(ours(), theirs()) for _ in range(1 + 40 * self.rounds)][1:]
        low, ratio, high = statistics.quantiles([a / b for a, b in pairs])
        yield {
            "adamw_billions_per_second": round(statistics.median(a for a, _ in pairs), 2),
            "pytorch": round(statistics.median(b for _, b in pairs), 2),
            "ratio_quartiles": [round(value, 3) for value in (low, ratio, high)],
            "met": ratio >= 1,
        }

    def large(self) -> Iterator[Line]:
        run = self.train(HERE / "1.1b", 4, 512, 3, "disk")
        yield {
            "parameters": run.plan["parameters"],
            "disk_gb": round(run.plan["needs"]["disk"] / 1e9, 1),
            "seconds": round(run.steps[1]["seconds"], 1),
            **run.memory(),
            "met": run.peak_bytes < LARGE_PEAK_TARGET,
        }


def main() -> int:
    parts = ["disk", "step", "small_step", "adamw", "large"]
    options = parse_parts(argparse.ArgumentParser(description=__doc__), parts, rounds=3)

    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        bench = Bench(Path(name), options.cores, options.rounds)
        return print_verdicts(line for part in options.parts for line in getattr(bench, part)())


if __name__ == "__main__":
    sys.exit(main())
