"""Which tensors decay, and the schedules that transformers lacks, against PyTorch."""

import peer
import pytest
import torch
import transformers
from safetensors.torch import load_file
from test_live import ROOT, lockstep
from test_run_control import DATA, MODEL, RATE, rows_of, train


def decayed_names(model, choice):
    """By the kinds of modules, where Lockstep goes by shapes and names."""
    names = {name for name, _ in model.named_parameters()}
    tables = {
        f"{name}.weight"
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Embedding)
    }
    usual = names & set(transformers.Trainer.get_decay_parameter_names(None, model))
    weights = {name for name in names if not name.endswith("bias")}
    return {"matrices": usual, "linear": usual - tables, "weights": weights, "all": names}[choice]


@pytest.mark.parametrize("choice", ["matrices", "linear", "weights", "all"])
@pytest.mark.parametrize("family", ["gpt2", "opt_projected", "qwen3"])
def test_the_tensors_that_decay(family, choice, tmp_path):
    config = transformers.AutoConfig.from_pretrained(ROOT / "tests/fixtures/families" / family)
    config.vocab_size, config.max_position_embeddings = 397, 128
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for weight in model.parameters():
        torch.nn.init.uniform_(weight, 0.01, 0.02)
    model.save_pretrained(tmp_path / "start")
    # With a vast epsilon, decay is all that moves a weight.
    recipe = ["--steps=1", "--lr=0.1", "--eps=1e12", "--weight-decay=1"]
    files = ["--model", tmp_path / "start", "--data", DATA, "--out", tmp_path / "run"]
    lockstep(1, "train", *files, *recipe, f"--weight-decay-on={choice}")
    after = load_file(tmp_path / "run/model/model.safetensors")
    decayed = decayed_names(model, choice)
    for name, weight in model.named_parameters():
        torch.testing.assert_close(after[name], weight * (0.9 if name in decayed else 1), msg=name)


def test_a_factor_for_each_epoch_is_pytorchs_step_schedule(tmp_path):
    optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)], lr=RATE)
    rates = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.85)
    for step in train(tmp_path, 10, "--lr-epoch-factor=0.85"):
        assert step["lr"] == pytest.approx(rates.get_last_lr()[0], rel=1e-12)
        optimizer.step()
        if step["step"] % 4 == 0:
            rates.step()


def test_skipped_steps_hold_the_schedule_back_as_under_accelerate(tmp_path):
    scaling = ["--precision=fp16", f"--loss-scale={2**40}", "--loss-scale-hysteresis=1"]
    steps = train(tmp_path, 28, *scaling, "--lr-schedule=cosine", "--warmup-steps=2")
    assert 0 < sum(step["skipped"] for step in steps) < 25
    model = peer.load(MODEL)
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, weight_decay=0)
    rates = transformers.get_scheduler("cosine", optimizer, 2, 28)
    for step in steps:
        assert step["lr"] == pytest.approx(rates.get_last_lr()[0], rel=1e-12)
        if step["skipped"]:
            continue
        assert step["loss"] == pytest.approx(peer.backpropagate(model, rows_of(step)), rel=2**-11)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        rates.step()
