"""Measures how long a save holds up training, and how near writing and resuming come to the disk's
bandwidth, beside torch.distributed.checkpoint. The exit code is 1 if a target is missed.

It needs 5 GB in --folder.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

from bandwidth import bytes_per_second, drop_from_cache
from runs import HERE, PROGRAM, Line, execute, parse_parts, write_rows

STALL_TARGET = 0.10
BANDWIDTH_TARGET = 0.70
PAUSE_SECONDS = 3


def timed_lines(command: list[str]) -> list[tuple[float, str]]:
    """Every line that the command prints, with the time at which it came."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout is not None
        lines = [(time.perf_counter(), line.decode()) for line in process.stdout]
    if process.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{''.join(line for _, line in lines)}")
    return lines


def time_of(lines: list[tuple[float, str]], pattern: str) -> float:
    return [when for when, line in lines if re.search(pattern, line)][-1]


def spread(values: list[float], digits: int = 2) -> list[float]:
    return [round(value, digits) for value in (min(values), median(values), max(values))]


@dataclass
class Bench:
    folder: Path
    cores: int
    rounds: int
    tier: str

    def command(self, rows: int, length: int) -> list[str]:
        data = write_rows(self.folder / "rows.jsonl", HERE, rows * 8, length)
        options = [f"--model={HERE}", "--init=random", f"--data={data}", "--lr=1e-4"]
        options += [f"--global-batch={rows}", f"--micro-batch={rows}", f"--threads={self.cores}"]
        options += [f"--offload-optimizer={self.tier}", f"--offload-params={self.tier}"]
        options += [f"--offload-dir={self.folder}", f"--out={self.folder / 'run'}"]
        return [PROGRAM, "train", *options]

    def clear(self) -> None:
        shutil.rmtree(self.folder / "run")
        os.sync()

    def transfer(self) -> dict[str, float]:
        """Bytes per second of one save and one resume, and of the disk just before each."""
        command = self.command(1, 8)
        lines = timed_lines([*command, "--stop-after=1"])
        writing = time_of(lines, "lockstep: saved") - time_of(lines, '"digest"')
        size = sum(path.stat().st_size for path in self.folder.glob("run/checkpoints/*/*"))
        drop_from_cache(self.folder)
        lines = timed_lines([*command, "--stop-after=1"])
        # Every start allocates and tests itself. The checkpoint is opened next.
        resuming = time_of(lines, "resumed after") - time_of(lines, "self-test: ")
        self.clear()
        disk = [bytes_per_second(self.folder / "plain", size, threads) for threads in (1, 4)]
        # A save follows a time without writes, after which some drives are slower.
        time.sleep(PAUSE_SECONDS)
        rested = bytes_per_second(self.folder / "plain", size, 4)
        return {
            "bytes": size,
            "write": size / writing,
            "resume": size / resuming,
            "disk_write": max(write for write, _ in disk),
            "disk_resume": max(read for _, read in disk),
            "rested_write": rested[0],
        }

    def bandwidth(self) -> Iterator[Line]:
        rounds = [self.transfer() for _ in range(self.rounds)]
        peer = self.peer(self.rounds, 0)
        for way in ("write", "resume"):
            ratios = [each[way] / each[f"disk_{way}"] for each in rounds]
            yield {
                "way": way,
                "gb": round(rounds[0]["bytes"] / 1e9, 2),
                "gb_per_second": spread([each[way] / 1e9 for each in rounds]),
                "disk": spread([each[f"disk_{way}"] / 1e9 for each in rounds]),
                "pytorch": spread([rounds[0]["bytes"] / each[way] / 1e9 for each in peer]),
                "of_disk": spread(ratios),
                "met": median(ratios) >= BANDWIDTH_TARGET,
            }
        yield {
            "disk_write_after_pause": spread([each["rested_write"] / 1e9 for each in rounds]),
            "write_of_that": spread([each["write"] / each["rested_write"] for each in rounds]),
        }

    def stall(self) -> Iterator[Line]:
        # A save starts in one step, is written during the next, and is published, and the one
        # before it deleted, in the third. The fourth has no part in it.
        steps = 4 * self.rounds + 4
        options = [f"--steps={steps}", "--save-every=4", "--keep=1"]
        lines, peak_bytes = execute([*self.command(4, 512), *options])
        resources = json.loads((self.folder / "run/resources.json").read_text())
        self.clear()
        seconds = [line["seconds"] for line in lines]
        stalls = []
        for saved in range(4, steps, 4):
            plain = mean([seconds[saved - 2], seconds[saved + 2]])
            stalls.append((sum(seconds[saved - 1 : saved + 2]) - 3 * plain) / plain)
        yield {
            "step_seconds": [round(value, 2) for value in seconds],
            "stall_of_step": spread(stalls, 3),
            "peak_mb": round(peak_bytes / 1e6),
            "planned_mb": round(resources["plan"]["needs"]["host"] / 1e6),
            "met": median(stalls) < STALL_TARGET,
        }

    def pytorch_stall(self) -> Iterator[Line]:
        rounds = self.peer(0, self.rounds)
        yield {
            "pytorch_step_seconds": spread([each["plain"] for each in rounds]),
            "blocked_seconds": spread([each["blocked"] for each in rounds]),
            "stall_of_step": spread([each["saving"] / each["plain"] - 1 for each in rounds], 3),
        }

    def peer(self, rounds: int, stalls: int) -> list[Line]:
        arguments = [HERE / "pytorch_checkpoint.py", HERE, self.folder, self.cores, rounds, stalls]
        return execute([sys.executable, *map(str, arguments)])[0]


def main() -> int:
    parts = ["bandwidth", "stall", "pytorch_stall"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--offload", choices=["none", "host", "disk"], default="none")
    options = parse_parts(parser, parts, rounds=5)

    met = True
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        bench = Bench(Path(name), options.cores, options.rounds, options.offload)
        for part in options.parts:
            for line in getattr(bench, part)():
                print(json.dumps(line | {"load": round(os.getloadavg()[0], 1)}), flush=True)
                met = met and line.get("met", True)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
