"""Trains shapes with random weights on random rows, on one rank."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from runs import Line, execute, write_rows
from versus.launch import Options, arguments


@dataclass
class Run:
    steps: list[Line]
    peak_bytes: int
    resources: Line

    def digests(self) -> tuple[str, ...]:
        return tuple(step["digest"] for step in self.steps)

    def tokens_per_second(self) -> float:
        """Without the first step, which warms up."""
        timed = self.steps[1:]
        return float(sum(step["tokens"] for step in timed) / sum(step["seconds"] for step in timed))


@dataclass
class Trainer:
    program: str
    folder: Path
    cores: int

    @property
    def out(self) -> Path:
        """It holds the latest run."""
        return self.folder / "run"

    def llama(self, shape: Options) -> Path:
        """A folder with this config.json, until the next call."""
        folder = self.folder / "shape"
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps({"model_type": "llama"} | shape))
        return folder

    def recipe(self, model: Path, rows: int, length: int, steps: int) -> Options:
        """A step is one micro-batch. The peers take these options too."""
        data = write_rows(self.folder / "rows.jsonl", model, rows * steps, length)
        sizes = {"global_batch": rows, "micro_batch": rows, "steps": steps, "threads": self.cores}
        return {"model": model, "data": data, "lr": 1e-4} | sizes

    def train(self, model: Path, rows: int, length: int, steps: int, **options: object) -> Run:
        shutil.rmtree(self.out, ignore_errors=True)
        usual = {"init": "random", "save_every": "never", "out": self.out}
        words = arguments(self.recipe(model, rows, length, steps) | usual | options)
        lines, peak_bytes = execute([self.program, "train", *words])
        return Run(lines, peak_bytes, json.loads((self.out / "resources.json").read_text()))
