"""Plans and timed runs of small Llamas, for the parts of the scale benchmark."""

import json
import statistics
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from runs import PROGRAM, Line, execute, write_rows


@dataclass(frozen=True)
class Work:
    """A model and its steps. These defaults take about 0.3 s a step on two cores."""

    width: int = 384
    layers: int = 4
    vocabulary: int = 4096
    rows: int = 4
    length: int = 192
    steps: int = 4
    unequal_rows: bool = False


@dataclass
class Run:
    steps: list[Line]
    plan: Line

    def step_seconds(self) -> float:
        """The first step has no update to wait for, and the last may wait for two."""
        return float(statistics.mean(step["seconds"] for step in self.steps[1:-1]))


@dataclass
class Runner:
    folder: Path
    cores: int
    rounds: int
    recipes: dict[Work, list[str]] = field(default_factory=dict)

    def recipe(self, work: Work) -> list[str]:
        if work in self.recipes:
            return self.recipes[work]
        model = self.folder / f"model-{len(self.recipes)}"
        model.mkdir()
        config = {
            "model_type": "llama",
            "hidden_size": work.width,
            "intermediate_size": work.width * 8 // 3,
            "num_hidden_layers": work.layers,
            "num_attention_heads": max(work.width // 64, 1),
            "vocab_size": work.vocabulary,
            "max_position_embeddings": work.length,
        }
        (model / "config.json").write_text(json.dumps(config))
        data = write_rows(model / "rows.jsonl", model, work.rows * min(work.steps, 50), work.length)
        if work.unequal_rows:
            shorten_rows(data)
        options = [f"--model={model}", "--init=random", f"--data={data}", f"--steps={work.steps}"]
        options += [f"--global-batch={work.rows}", f"--seq-len={work.length}"]
        return self.recipes.setdefault(work, options)

    def options(self, work: Work, ranks: int, layout: str) -> list[str]:
        scratch = [f"--offload-dir={self.folder}"] if "=disk" in layout else []
        threads = f"--threads={max(self.cores // ranks, 1)}"
        return [*self.recipe(work), threads, *layout.split(), *scratch]

    def plan(self, work: Work, ranks: int, layout: str) -> Line:
        options = self.options(work, ranks, layout)
        [plan], _ = execute([PROGRAM, "plan", "--json", f"--ranks={ranks}", *options])
        return plan

    def train(self, work: Work, ranks: int, layout: str, launcher: list[str] | None = None) -> Run:
        if launcher is None:
            launcher = ["mpirun", "-n", str(ranks), "--bind-to", "none"] if ranks > 1 else []
        options = [*self.options(work, ranks, layout), "--save-every=never"]
        with tempfile.TemporaryDirectory(dir=self.folder) as out:
            steps, _ = execute([*launcher, PROGRAM, "train", f"--out={out}", *options])
            plan = json.loads(Path(out, "resources.json").read_text())["plan"]
        return Run(steps, plan)


def shorten_rows(data: Path) -> None:
    """Gives the rows all lengths from an eighth to the whole, and targets in their second half."""
    lines = []
    for number, line in enumerate(data.read_text().splitlines()):
        ids = json.loads(line)["input_ids"]
        ids = ids[: len(ids) * (1 + number * 3 % 8) // 8]
        half = len(ids) // 2
        lines.append(json.dumps({"input_ids": ids, "labels": [-100] * half + ids[half:]}) + "\n")
    data.write_text("".join(lines))


def median_ratio(these: list[float], those: list[float]) -> float:
    """Of times that were taken in turns. A shared machine's speed changes within seconds."""
    return statistics.median(this / that for this, that in zip(these, those, strict=True))
