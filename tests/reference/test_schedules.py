"""The rates of wsd and inverse-sqrt runs and of a branch, against transformers' schedulers."""

import pytest
import torch
import transformers
from test_live import lockstep
from test_run_control import RATE, train

STEPS = 20


def rates_of(name, warmup, **settings):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=RATE)
    schedule = transformers.get_scheduler(name, optimizer, warmup, STEPS, settings)
    rates = []
    for _ in range(STEPS):
        rates.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    return rates


@pytest.mark.parametrize(
    ("options", "name", "warmup", "settings"),
    [
        ("wsd", "warmup_stable_decay", 3, {"num_decay_steps": 2}),
        ("wsd --decay-steps=7", "warmup_stable_decay", 0, {"num_decay_steps": 7}),
        (
            f"wsd --decay-ratio=0.25 --decay-shape=1-sqrt --lr-floor={RATE / 4}",
            "warmup_stable_decay",
            4,
            {"num_decay_steps": 5, "decay_type": "1-sqrt", "min_lr_ratio": 0.25},
        ),
        ("inverse-sqrt", "inverse_sqrt", 0, {}),
        ("inverse-sqrt", "inverse_sqrt", 4, {}),
        ("inverse-sqrt --lr-timescale=2", "inverse_sqrt", 5, {"timescale": 2}),
    ],
)
def test_rates(options, name, warmup, settings, tmp_path):
    steps = train(tmp_path, STEPS, f"--warmup-steps={warmup}", "--lr-schedule", *options.split())
    wanted = rates_of(name, warmup, **settings)
    assert [step["lr"] for step in steps] == pytest.approx(wanted, rel=1e-12)


def test_a_branch_of_a_constant_run_is_wsd(tmp_path):
    steps = train(tmp_path, 1000, "--warmup-steps=3", "--stop-after=14")
    decay = ["--decay-steps=6", "--decay-shape=linear"]
    steps += lockstep(2, "train", "--from", tmp_path / "run", *decay, "--out", tmp_path / "decay")
    wanted = rates_of("warmup_stable_decay", 3, num_decay_steps=6, decay_type="linear")
    assert [step["lr"] for step in steps] == pytest.approx(wanted, rel=1e-12)
