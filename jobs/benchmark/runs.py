"""What the benchmarks share: starting a program, and making rows for it."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
PROGRAM = str(BUILD / "bin/lockstep")

Line = dict[str, Any]


def execute(command: list[str]) -> tuple[list[Line], int]:
    """Returns the command's lines of JSON, and its peak resident bytes."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        process = subprocess.Popen(command, stdout=output, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        messages.seek(0)
        if status != 0:
            sys.exit(f"{' '.join(command)} failed:\n{messages.read()}")
        return [json.loads(line) for line in output], usage.ru_maxrss * 1024


def write_rows(path: Path, model: Path, count: int, length: int) -> Path:
    vocabulary = json.loads((model / "config.json").read_text())["vocab_size"]
    generator = random.Random(0)
    rows = [generator.choices(range(vocabulary), k=length) for _ in range(count)]
    path.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))
    return path


def print_verdicts(lines: Iterable[Line]) -> int:
    """Prints each line as it comes, and returns the exit code: 1 if any missed its target."""
    met = True
    for line in lines:
        print(json.dumps(line), flush=True)
        met = met and line.get("met", True) and line.get("plan_met", True)
    return 0 if met else 1


def use_cores(count: int) -> None:
    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= count <= len(cores):
        sys.exit(f"--cores: expected 1 to {len(cores)}, found {count}")
    os.sched_setaffinity(0, cores[:count])


def parse_parts(
    parser: argparse.ArgumentParser, usual: list[str], rounds: int, named_only: Sequence[str] = ()
) -> argparse.Namespace:
    """Adds the options of a benchmark that has parts, and keeps this process to its cores."""
    parser.add_argument("--parts", nargs="+", choices=[*usual, *named_only], default=usual)
    parser.add_argument("--folder", type=Path, help="on the disk to measure (a temporary one)")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=rounds)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("expected at least 1 round")
    use_cores(options.cores)
    return options
