"""Floors, warm-ups, the loss scale, skipped spikes and utilisation against PyTorch."""

import json
import math

import peer
import pytest
import torch
import transformers
from test_live import ROOT, lockstep
from torch.utils.flop_counter import FlopCounterMode

MODEL = ROOT / "tests/fixtures/untied"
DATA = ROOT / "tests/fixtures/rows.jsonl"
ROWS = [json.loads(line) for line in DATA.read_text().splitlines()][:16]
BATCH, RATE = 4, 3e-3


def train(out, steps, *options, rows=ROWS):
    (out / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    recipe = [f"--global-batch={BATCH}", f"--lr={RATE}", f"--steps={steps}", "--shuffle=false"]
    files = ["--model", MODEL, "--data", out / "rows.jsonl", "--out", out / "run"]
    return lockstep(1, "train", *files, *recipe, *options)


def rows_of(step, rows=ROWS):
    first = (step["step"] - 1) * BATCH % len(rows)
    return rows[first : first + BATCH]


@pytest.mark.parametrize(
    ("ours", "theirs", "floor"),
    [("cosine", "cosine_with_min_lr", "min_lr"), ("linear", "polynomial", "lr_end")],
)
def test_a_floor_and_both_warm_ups(ours, theirs, floor, tmp_path):
    # Adam ignores a factor that all gradients share, so only a limit that changes shows.
    clipping = ["--clip-norm=0.1", "--clip-warmup-steps=3", "--clip-warmup-factor=5"]
    schedule = [f"--lr-schedule={ours}", "--lr-floor=1e-3", "--warmup-ratio=0.15"]
    steps = train(tmp_path, 7, *schedule, *clipping)
    model = peer.load(MODEL)
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, weight_decay=0)
    rates = transformers.get_scheduler(theirs, optimizer, math.ceil(7 * 0.15), 7, {floor: 1e-3})
    for step in steps:
        assert step["lr"] == pytest.approx(rates.get_last_lr()[0], rel=1e-12)
        assert step["loss"] == pytest.approx(peer.backpropagate(model, rows_of(step)), abs=1e-4)
        # OLMo's scheduler keeps the factor up to and including the last step of the warm-up.
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5 if step["step"] <= 3 else 0.1)
        optimizer.step()
        rates.step()


def test_fp16_follows_autocast_with_pytorchs_scaler(tmp_path):
    # PyTorch's scaler is DeepSpeed's with a hysteresis of 1.
    rule = ["--precision=fp16", "--loss-scale-window=2", "--loss-scale-hysteresis=1"]
    steps = train(tmp_path, 7, *rule, "--loss-scale=1024")
    model = peer.load(MODEL)
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, weight_decay=0)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024, growth_interval=2)
    for step in steps:
        rows = rows_of(step)
        model.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = sum(peer.loss_share(model, row, peer.count_targets(rows)) for row in rows)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        assert (step["loss_scale"], step["skipped"]) == (scaler.get_scale(), not norm.isfinite())
        # The two round at different places, each time by up to 2^-11.
        assert step["loss"] == pytest.approx(loss.item(), rel=2**-11)
        assert step["grad_norm"] == pytest.approx(norm.item(), rel=2**-8)
        scaler.step(optimizer)
        scaler.update()


def test_skipped_spikes_follow_pytorch_without_those_updates(tmp_path):
    # A step with a single target has a much larger gradient.
    rows, factor = ROWS * 3 + ROWS[:1] * BATCH + ROWS, 2
    steps = train(tmp_path, 17, f"--skip-spikes={factor}", rows=rows)
    model = peer.load(MODEL)
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, weight_decay=0)
    level = 0
    for step in steps:
        assert step["loss"] == pytest.approx(
            peer.backpropagate(model, rows_of(step, rows)), abs=1e-4
        )
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()
        settled = step["step"] > 10
        assert step["skipped"] == (settled and norm > factor * level)
        level += ((min(norm, 2 * level) if settled else norm) - level) / min(step["step"], 20)
        if not step["skipped"]:
            optimizer.step()
    assert [step["step"] for step in steps if step["skipped"]] == [13]


def test_utilisation_counts_the_operations_that_pytorch_counts(tmp_path):
    row = {"input_ids": list(range(64)), "labels": list(range(64))}
    (tmp_path / "row.jsonl").write_text(json.dumps(row))
    files = ["--model", MODEL, "--data", tmp_path / "row.jsonl", "--out", tmp_path / "run"]
    (step,) = lockstep(1, "train", *files, "--peak-tflops=1e-6")
    model = peer.load(MODEL)
    model.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        peer.backpropagate(model, [row])
    counts = counter.get_flop_counts()["Global"]
    # PyTorch also multiplies masked scores, and the head's row for the last position.
    attention = counts[torch.ops.aten.bmm] * 65 / 128
    others = counts[torch.ops.aten.mm] - 6 * model.lm_head.weight.numel()
    assert step["mfu"] * step["seconds"] * 1e6 == pytest.approx(attention + others, rel=1e-4)
