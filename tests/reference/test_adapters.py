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


BOTH_TABLES = ["embed_tokens", "lm_head"]
HELD_TABLES = {
    "tokens": {"trainable_token_indices": [40, 7, 8]},
    "tokens-of-both": {"trainable_token_indices": {"embed_tokens": [7, 9], "lm_head": [7, 9]}},
    "tokens-of-each": {"trainable_token_indices": {"embed_tokens": [7], "lm_head": [9, 7]}},
    "embedding": {"modules_to_save": ["embed_tokens"]},
    "head": {"modules_to_save": ["lm_head"]},
    "both": {"modules_to_save": BOTH_TABLES},
    "both-kept-tied": {"modules_to_save": BOTH_TABLES, "ensure_weight_tying": True},
}


def write_adapter(model, folder, **settings):
    config = peft.LoraConfig(r=2, init_lora_weights=False, target_modules=["v_proj"], **settings)
    model = peft.get_peft_model(model, config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += weight.requires_grad * 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


@pytest.mark.filterwarnings("ignore:.*ensure_weight_tying")
@pytest.mark.parametrize("family", ["tied", "untied"])
@pytest.mark.parametrize("held", HELD_TABLES)
def test_adapters_with_an_embedding_or_a_head(family, held, tmp_path):
    base, run = random_base(family, tmp_path / "base"), tmp_path / "run"
    model = write_adapter(peer.load(base), tmp_path / "start", **HELD_TABLES[held])
    options = ["--model", tmp_path / "start", "--data", DATA, *RECIPE.options(), "--out", run]
    steps = lockstep(2, "train", *options, "--zero=3", "--offload-params=host", "--stress-seed=1")
    plain = lockstep(1, "train", *options[:-1], tmp_path / "plain")
    assert [step["digest"] for step in steps] == [step["digest"] for step in plain]
    for ours, theirs in zip(steps, peer.train(model, ROWS, RECIPE), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], abs=1e-4)
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=1e-4)

    wanted = pytest.approx(peer.evaluate(model, ROWS), abs=1e-4)
    loaded = peft.PeftModel.from_pretrained(peer.load(base), run / "model")
    assert peer.evaluate(loaded, ROWS) == wanted
    loaded = transformers.AutoModelForCausalLM.from_pretrained(run / "model")
    assert peer.evaluate(loaded, ROWS) == wanted
    assert lockstep(1, "eval", "--model", run / "model", "--data", DATA)[0]["loss"] == wanted
    lockstep(1, "export", run, "--merge", "--out", tmp_path / "merged")
    assert peer.evaluate(peer.load(tmp_path / "merged"), ROWS) == wanted


@pytest.mark.filterwarnings("ignore:.*save_embedding_layers", "ignore:.*ensure_weight_tying")
@pytest.mark.parametrize("family", ["tied", "untied"])
@pytest.mark.parametrize("settings", [{}, HELD_TABLES["tokens"], HELD_TABLES["both"]])
def test_an_adapter_with_a_larger_vocabulary(family, settings, tmp_path):
    model = peer.load(random_base(family, tmp_path / "base"))
    model.resize_token_embeddings(model.config.vocab_size + 3)
    model = write_adapter(model, tmp_path / "start", **settings)
    ids = [5, 7, model.config.vocab_size - 1, 40, 8]
    rows = [{"input_ids": ids, "labels": ids}]
    data = ["--data", write_lines(tmp_path / "rows.jsonl", rows)]
    wanted = pytest.approx(peer.evaluate(model, rows), abs=1e-5)

    options = ["--model", tmp_path / "start", *data, "--lr=0", "--out", tmp_path / "run"]
    assert lockstep(1, "train", *options)[0]["loss"] == wanted
    for source in ("start", "run"):
        lockstep(1, "export", tmp_path / source, "--merge", "--out", tmp_path / f"{source}-merged")
        assert peer.evaluate(peer.load(tmp_path / f"{source}-merged"), rows) == wanted
