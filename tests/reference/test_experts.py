"""Mixtures of experts through the program: their files, their adapters and what a run logs."""

import json

import peer
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from test_adapters import DATA, FIXTURES, RECIPE, ROWS
from test_live import lockstep, write_lines
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]


def random_model(family, **changes):
    config = transformers.AutoConfig.from_pretrained(FIXTURES / "families" / family, **changes)
    config.output_router_logits, config.initializer_range = False, 0.1
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)


def train(base, run, *options, ranks=1):
    recipe = ["--model", base, "--data", DATA, "--eval-data", DATA, *RECIPE.options()]
    return lockstep(ranks, "train", *recipe, *options, "--out", run)


def digests(steps):
    return [step["digest"] for step in steps]


def final_loss(run):
    return pytest.approx(json.loads((run / "eval.jsonl").read_text())["loss"], abs=1e-4)


@pytest.mark.parametrize("family", ["mixtral", "olmoe", "qwen3_next"])
def test_experts_are_exported_in_the_form_that_they_came_in(family, tmp_path):
    model = random_model(family)
    results = []
    for is_apart in (True, False):
        base, run = tmp_path / f"base-{is_apart}", tmp_path / f"run-{is_apart}"
        model.save_pretrained(base, save_original_format=is_apart)
        results.append(digests(train(base, run)))
        before, after = (load_file(path / "model.safetensors") for path in (base, run / "model"))
        assert any(".experts.0." in name for name in before) == is_apart
        assert {k: v.shape for k, v in after.items()} == {k: v.shape for k, v in before.items()}
        assert peer.evaluate(peer.load(run / "model"), ROWS) == final_loss(run)
    assert results[0] == results[1]


def test_mxfp4_gives_the_weights_that_transformers_unpacks(tmp_path):
    model = random_model("gpt_oss", hidden_size=64, intermediate_size=32)
    packed, plain = tmp_path / "packed", tmp_path / "plain"
    tensors = {}
    for name, weight in model.named_parameters():
        if not name.endswith(tuple(EXPERTS)):
            tensors[name] = weight.data
            continue
        experts, inputs, outputs = weight.shape
        scales = torch.randint(118, 124, (experts, outputs, inputs // 32), dtype=torch.uint8)
        blocks = torch.randint(256, (*scales.shape, 16), dtype=torch.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        weight.data = convert_moe_packed_tensors(blocks, scales).float()
    model.save_pretrained(plain)
    packed.mkdir()
    save_file(tensors, packed / "model.safetensors")
    config = json.loads((plain / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}
    (packed / "config.json").write_text(json.dumps(config))

    run = tmp_path / "run"
    assert digests(train(packed, run, "--zero=3", ranks=3)) == digests(
        train(plain, tmp_path / "twin")
    )
    export = transformers.AutoModelForCausalLM.from_pretrained(run / "model")
    assert peer.evaluate(export, ROWS) == final_loss(run)
    train(packed, tmp_path / "lora", "--lora-rank=2")
    lockstep(1, "export", tmp_path / "lora", "--merge", "--out", tmp_path / "merged")
    merged = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    assert peer.evaluate(merged, ROWS) == final_loss(tmp_path / "lora")


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("mixtral", {"target_modules": "all-linear"}),
        ("olmoe", {"target_modules": ["q_proj", "gate_proj", "up_proj", "down_proj"]}),
        ("qwen3_moe", {"target_modules": ["v_proj"]}),
        ("gpt_oss", {"target_modules": ["q_proj"], "target_parameters": EXPERTS}),
        ("gpt_oss", {"target_modules": "all-linear"}),
        ("qwen3_5_moe", {"target_modules": [], "target_parameters": EXPERTS[1:]}),
        ("gemma4_moe", {"target_modules": "all-linear", "target_parameters": EXPERTS}),
    ],
)
def test_an_adapter_of_peft_trains_on_and_goes_back(family, settings, tmp_path):
    base, start, run = (tmp_path / name for name in ("base", "start", "run"))
    random_model(family).save_pretrained(base)
    config = peft.LoraConfig(r=2, lora_alpha=3, init_lora_weights=False, **settings)
    model = peft.get_peft_model(peer.load(base), config)
    model.save_pretrained(start)

    steps = train(start, run, "--expert-ranks=2", ranks=2)
    for ours, theirs in zip(steps, peer.train(model, ROWS, RECIPE), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], abs=1e-4)
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=1e-4)
    loaded = peft.PeftModel.from_pretrained(peer.load(base), run / "model")
    assert peer.evaluate(loaded, ROWS) == final_loss(run)


@pytest.mark.parametrize("family", ["mixtral", "qwen3_next", "gpt_oss", "gemma4_moe"])
def test_a_new_adapter_includes_the_experts(family, tmp_path):
    base, run = tmp_path / "base", tmp_path / "run"
    random_model(family).save_pretrained(base)
    train(base, run, "--lora-rank=2", "--lora-alpha=40")
    factors = load_file(run / "model/adapter_model.safetensors")
    assert any(t.any() for name, t in factors.items() if ".experts." in name and "lora_B" in name)
    for loader in (transformers.AutoModelForCausalLM, peft.AutoPeftModelForCausalLM):
        assert peer.evaluate(loader.from_pretrained(run / "model"), ROWS) == final_loss(run)
    assert lockstep(1, "eval", "--model", run / "model", "--data", DATA)[0]["loss"] == final_loss(
        run
    )
    lockstep(1, "export", run, "--merge", "--out", tmp_path / "merged")
    assert peer.evaluate(peer.load(tmp_path / "merged"), ROWS) == final_loss(run)


def test_the_logged_loads_are_those_of_transformers_router(tmp_path):
    model = random_model("olmoe")
    model.save_pretrained(tmp_path / "base")
    row = ROWS[0]
    options = ["--data", write_lines(tmp_path / "row.jsonl", [row]), "--router-loss=0.5"]
    [step] = lockstep(1, "train", "--model", tmp_path / "base", *options, "--out", tmp_path / "run")

    model.router_aux_loss_coef = 0.5
    theirs = model(**{k: torch.tensor([v]) for k, v in row.items()}, output_router_logits=True)
    assert step["balance_loss"] == pytest.approx(theirs.aux_loss.item(), rel=1e-5)
    assert step["loss"] == pytest.approx(theirs.loss.item(), rel=1e-5)
    for block, logits in enumerate(theirs.router_logits):
        chosen = logits.topk(model.config.num_experts_per_tok).indices
        rows = chosen.flatten().bincount(minlength=model.config.num_experts).float()
        assert step["expert_load"][str(block)] == pytest.approx(rows.max() / rows.mean(), abs=1e-3)
        assert step["idle_experts"][str(block)] == (rows == 0).sum()
