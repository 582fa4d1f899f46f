"""LoRA adapters against PEFT, in both directions."""

import json

import peer
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from test_live import ROOT, lockstep, write_lines

FIXTURES = ROOT / "tests/fixtures"
DATA = FIXTURES / "rows.jsonl"
ROWS = [json.loads(line) for line in DATA.read_text().splitlines()]
RECIPE = peer.Recipe(global_batch=8, micro_batch=3, steps=6, lr=3e-3, weight_decay=0.1)


def random_base(family, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(FIXTURES / family)
    for name in ("attn_pdrop", "embd_pdrop", "resid_pdrop"):
        setattr(config, name, 0.0)
    transformers.AutoModelForCausalLM.from_config(config).float().save_pretrained(folder)
    return folder


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("tied", {"target_modules": "all-linear"}),
        ("families/gpt2", {"target_modules": ["c_attn", "mlp.c_proj"], "use_rslora": True}),
    ],
)
def test_training_saving_and_merging(family, settings, tmp_path):
    base = random_base(family, tmp_path / "base")
    # With B at zero, the first step would say nothing about A.
    config = peft.LoraConfig(r=4, lora_alpha=6, init_lora_weights=False, **settings)
    model = peft.get_peft_model(peer.load(base), config)
    model.save_pretrained(tmp_path / "start")
    run = tmp_path / "run"
    options = ["--model", tmp_path / "start", "--data", DATA, *RECIPE.options(), "--out", run]

    steps = lockstep(2, "train", *options, "--zero=3")
    for ours, theirs in zip(steps, peer.train(model, ROWS, RECIPE), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], abs=1e-4)
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=1e-4)
    wanted = peft.get_peft_model_state_dict(model)
    saved = load_file(run / "model/adapter_model.safetensors")
    torch.testing.assert_close(saved, wanted, rtol=0, atol=1e-4)

    loaded = peft.AutoPeftModelForCausalLM.from_pretrained(run / "model")
    torch.testing.assert_close(peft.get_peft_model_state_dict(loaded), saved, rtol=0, atol=0)
    assert peer.evaluate(loaded, ROWS) == pytest.approx(peer.evaluate(model, ROWS), abs=1e-4)

    lockstep(1, "export", run, "--merge", "--out", tmp_path / "merged")
    merged = peer.load(tmp_path / "merged").state_dict()
    torch.testing.assert_close(merged, loaded.merge_and_unload().state_dict(), rtol=0, atol=1e-6)


def test_a_classifiers_head_goes_with_its_adapter(tmp_path):
    torch.manual_seed(0)
    base, run = tmp_path / "base", tmp_path / "run"
    config = transformers.AutoConfig.from_pretrained(FIXTURES / "families/bert")
    transformers.BertForPreTraining(config).save_pretrained(base)
    labels = ["maybe", "no", "yes"]
    records = [{"input_ids": [2, 5 + n, 9, 3], "label": labels[n % 3]} for n in range(6)]
    data = write_lines(tmp_path / "data.jsonl", records)
    recipe = ["--model", base, "--task=classify", "--lora-rank=2", "--lr=0.01", "--steps=3"]
    lockstep(1, "train", *recipe, "--data", data, "--out", run)
    # Alone, the last label would be the first.
    last = write_lines(tmp_path / "last.jsonl", records[-1:])
    [ours] = lockstep(1, "eval", "--model", run / "model", "--data", last)

    classifier = transformers.AutoModelForSequenceClassification
    model = classifier.from_pretrained(base, num_labels=3)
    model = peft.PeftModel.from_pretrained(model, run / "model")
    theirs = model(input_ids=torch.tensor([records[-1]["input_ids"]]), labels=torch.tensor([2]))
    assert ours["loss"] == pytest.approx(theirs.loss.item(), abs=1e-5)

    model.save_pretrained(tmp_path / "saved")
    names = ["--task=classify", "--labels", ",".join(labels)]
    assert lockstep(1, "eval", "--model", tmp_path / "saved", "--data", last, *names) == [ours]

    lockstep(1, "export", run, "--merge", "--out", tmp_path / "merged")
    merged = classifier.from_pretrained(tmp_path / "merged")
    assert list(merged.config.id2label.values()) == labels
    wanted = model.merge_and_unload().state_dict()
    torch.testing.assert_close(merged.state_dict(), wanted, rtol=0, atol=1e-6)
