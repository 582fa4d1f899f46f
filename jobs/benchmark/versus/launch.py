"""Starts one contender once, and collects what it prints."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runs import Line

Options = dict[str, Any]
RANK = [sys.executable, str(Path(__file__).with_name("rank.py"))]


class Failure(Exception):
    """Something could not be measured. The results hold the reason, and the rest goes on."""


@dataclass(frozen=True)
class Contender:
    program: tuple[str, ...]
    options: Options
    ranks: int = 1
    environment: dict[str, str] = field(default_factory=dict)
    # Starts the ranks; by default mpirun, if there are several.
    launcher: tuple[str, ...] = ()
    # One whose speed no target rests on runs in the first round only.
    once: bool = False
    # Of its losses, relative to those of the first contender that has one. None: not comparable.
    tolerance: float | None = 1e-4

    def given(self, **options: object) -> "Contender":
        return replace(self, options=self.options | options)


@dataclass
class Run:
    lines: list[Line]  # Each also has the time of its `arrival`.
    peak_bytes: int  # Of the largest rank: resident, or on its GPU.


def arguments(options: Options) -> list[str]:
    def spelt(value: object) -> str:
        return json.dumps(value) if isinstance(value, bool) else str(value)

    return [f"--{name.replace('_', '-')}={spelt(value)}" for name, value in options.items()]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def reason(messages: str) -> str:
    """The last exception or signal, or else the last lines before mpirun's own notes."""
    lines = [line.strip() for line in messages.split("-" * 70)[0].splitlines() if line.strip()]
    errors = [line for line in lines if "Error: " in line]
    return (errors[-1] if errors else " | ".join(lines[-4:]))[:1000]


def read_lines(command: list[str], seconds: float) -> list[Line]:
    """Returns the lines of JSON among what the command prints."""
    lines = []
    with (
        tempfile.TemporaryFile("w+") as messages,
        subprocess.Popen(
            ["timeout", "--kill-after=10", str(seconds), *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=messages,
            text=True,
        ) as process,
    ):
        try:
            for text in process.stdout or ():
                with contextlib.suppress(json.JSONDecodeError):
                    if text.startswith("{"):
                        lines.append(json.loads(text) | {"arrival": time.perf_counter()})
        except KeyboardInterrupt:
            process.terminate()  # `timeout` has a process group of its own, and passes this on.
            raise
        if process.wait() == 124:
            raise Failure(f"stopped after {seconds:g} s")
        if process.returncode != 0:
            messages.seek(0)
            raise Failure(reason(messages.read()) or f"exit code {process.returncode}")
    return lines


def launch(contender: Contender, seconds: float) -> Run:
    launcher = contender.launcher
    if not launcher and contender.ranks > 1:
        launcher = ("mpirun", "-n", str(contender.ranks), "--bind-to", "none")
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    environment = [f"{name}={value}" for name, value in (meeting | contender.environment).items()]
    threads = len(os.sched_getaffinity(0)) // contender.ranks
    if threads == 0:
        raise Failure(f"{contender.ranks} ranks need as many cores")
    options = arguments({"threads": threads} | contender.options)
    command = [*launcher, *RANK, str(contender.ranks), "env", *environment, *contender.program]
    try:
        lines = read_lines([*command, *options], seconds)
    finally:
        if "out" in contender.options:
            shutil.rmtree(contender.options["out"], ignore_errors=True)
            os.sync()  # Writing the model back must not slow the next contender.

    peaks = [line["peak_resident"] for line in lines if "peak_resident" in line]
    if len(peaks) != contender.ranks:
        raise Failure(f"{len(peaks)} of {contender.ranks} ranks reported their memory")
    lines = [line for line in lines if "loss" in line or "answer_ids" in line]
    if contender.options["device"] == "cuda":
        peaks = [line["memory"]["device"] for line in lines if "memory" in line]
    return Run(lines, max(peaks, default=0))
