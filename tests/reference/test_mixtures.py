"""A mixture's shares against exact fractions, and its losses against transformers."""

import json
import random
from fractions import Fraction

import pytest
import torch
import transformers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_live import ROOT, lockstep, write_lines

MODEL = ROOT / "tests/fixtures/tied"


def random_rows(generator, first_id, count):
    return [
        [first_id, *generator.choices(range(4, 390), k=generator.randint(3, 12))]
        for _ in range(count)
    ]


def write_rows(path, rows):
    return write_lines(path, [{"input_ids": row} for row in rows])


@torch.no_grad()
def mean_loss(model, rows):
    total = 0.0
    for row in rows:
        ids = torch.tensor([row])
        total += model(input_ids=ids, labels=ids).loss.item() * (len(row) - 1)
    return total / sum(len(row) - 1 for row in rows)


def test_shares_steps_and_the_loss_of_each_file(tmp_path):
    generator = random.Random(0)
    weights = ["0.55", "0.3", "0.15"]
    sources = [random_rows(generator, source, count) for source, count in enumerate([7, 90, 23])]
    recipe = ["--model", MODEL, "--data-weights", ",".join(weights), "--seed=3", "--data"]
    recipe += [write_rows(tmp_path / f"{i}.jsonl", rows) for i, rows in enumerate(sources)]

    drawn = [row["input_ids"] for row in lockstep(1, "prepare", *recipe, "--show=120")]
    assert len(drawn) == 120
    for source, weight in enumerate(weights):
        own = []
        for draws, row in enumerate(drawn, 1):
            own += [row] if row[0] == source else []
            assert abs(len(own) - draws * Fraction(weight)) < 1
        size = len(sources[source])
        for start in range(0, len(own), size):
            one_pass = own[start : start + size]
            assert len(set(map(tuple, one_pass))) == len(one_pass)

    held = {name: random_rows(generator, 3, 5) for name in ["math.jsonl", "中 文.jsonl"]}
    recipe += ["--eval-data", *(write_rows(tmp_path / name, rows) for name, rows in held.items())]
    recipe += ["--lr=0", "--steps=3", "--global-batch=6", "--micro-batch=2"]
    steps = lockstep(2, "train", *recipe, "--out", tmp_path / "run")
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    wanted = [mean_loss(model, drawn[first : first + 6]) for first in (0, 6, 12)]
    assert [step["loss"] for step in steps] == pytest.approx(wanted, rel=1e-5)

    logged = json.loads((tmp_path / "run/eval.jsonl").read_text())["files"]
    board = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    for name, rows in held.items():
        loss = pytest.approx(mean_loss(model, rows), rel=1e-5)
        assert logged[name]["loss"] == loss
        assert board.Scalars(f"eval/files/{name}/loss")[0].value == loss
