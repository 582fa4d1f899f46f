"""Lockstep's text encoder, through the program encode_text."""

import json
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).parents[2] / "build/jobs/benchmark/encode_text"


class TextEncoder:
    def __init__(self, folder: Path, template: str = "auto", parses_special: bool = False) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([PROGRAM], stdin=pipe, stdout=pipe, encoding="utf-8")
        self.ask("open", [[str(folder), template, parses_special]])

    def __del__(self) -> None:
        self.process.communicate()

    def ask(self, job: str, inputs: Iterable[object]) -> list[Any]:
        """One reply for each input; encode_text.cpp has the jobs."""
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        print(json.dumps({"job": job, "inputs": list(inputs)}), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        if not reply:
            raise RuntimeError(f"{PROGRAM.name} failed at the job {job}")
        return list(json.loads(reply))
