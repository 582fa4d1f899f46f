"""Adapters that come with their base, in loaders that are given no option."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import family_fixtures
import peer
import peft
import pytest
import quantized
import test_adapters
import test_exports
import test_towers
import torch
import transformers
from test_live import lockstep, write_lines

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")

ROWS = test_adapters.ROWS[:4]
LORA = ["--lora-rank=2", "--lr=0.02", "--steps=3", "--threads=1"]
LANGUAGE_MODELS = [
    name
    for name, (folder, labels, targets) in family_fixtures.CASES.items()
    if targets is None and not labels and not folder.startswith("phi3small")
]
OTHER_WIDTHS = (
    "ffn_dim",
    "hidden_size_per_layer_input",
    "intermediate_size",
    "linear_value_head_dim",
    "n_inner",
    "word_embed_proj_dim",
)
LOADERS = (peft.AutoPeftModelForCausalLM, transformers.AutoModelForCausalLM)
CLASSIFIER_LOADERS = (
    peft.AutoPeftModelForSequenceClassification,
    transformers.AutoModelForSequenceClassification,
)
RECORDS = [{"input_ids": [5 + n, 9, 7 + n], "label": "xyz"[n % 3]} for n in range(6)]


@pytest.fixture(autouse=True)
def with_bitsandbytes():
    quantized.bitsandbytes()


def wide_settings(family):
    """The family's fixture with rows of whole runs of 64, without which a matrix is decoded."""
    settings = json.loads((family_fixtures.FAMILIES / family / "config.json").read_text())
    hidden, heads = (
        ("n_embd", "n_head") if "n_embd" in settings else ("hidden_size", "num_attention_heads")
    )
    head_sizes = [settings.get(name) or 0 for name in ("head_dim", "global_head_dim")]
    factor = 64 // math.gcd(64, settings[hidden], *(settings[heads] * n for n in head_sizes))
    return (
        settings
        | {name: factor * settings[name] for name in (hidden, heads)}
        | {name: 64 for name in OTHER_WIDTHS if settings.get(name)}
        | {"output_router_logits": False, "initializer_range": 0.1, "init_std": 0.1}
    )


def wide_config(family, **changes):
    return transformers.AutoConfig.for_model(**wide_settings(family) | changes)


def source_of(family, folder, dtype=torch.bfloat16, **changes):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(wide_config(family, **changes))
    model.to(dtype).save_pretrained(folder / "source")
    return folder / "source"


def logged_loss(source, run, *options, rows=ROWS, storage="nf4"):
    data = write_lines(run.with_name("data.jsonl"), rows)
    files = ["--model", source, "--data", data, "--eval-data", data, "--out", run]
    lockstep(1, "train", *files, f"--quantize={storage}", *LORA, *options)
    return json.loads((run / "eval.jsonl").read_text())["loss"]


def own_loss(adapter, folder):
    return lockstep(1, "eval", "--model", adapter, "--data", folder / "data.jsonl")[0]["loss"]


def losses(adapter, loaders=LOADERS):
    return [peer.evaluate(loader.from_pretrained(adapter), ROWS) for loader in loaders]


def base_of(adapter):
    [folder] = adapter.glob("base-*")
    return folder


def is_nf4(adapter):
    return "quantization_config" in json.loads((base_of(adapter) / "config.json").read_text())


@pytest.mark.parametrize("family", LANGUAGE_MODELS)
def test_every_family_gives_the_logged_loss(family, tmp_path):
    source, run = source_of(family, tmp_path), tmp_path / "run"
    logged = logged_loss(source, run)
    unquantized = peft.PeftModel.from_pretrained(peer.load(source), run / "model")
    assert abs(peer.evaluate(unquantized, ROWS) - logged) > 1e-4
    source.rename(tmp_path / "gone")
    assert is_nf4(run / "model") != ("expert" in " ".join(wide_settings(family)))
    assert losses(run / "model") == pytest.approx([logged] * 2, abs=1e-5)
    assert own_loss(run / "model", tmp_path) == logged


@pytest.mark.parametrize("hidden", [32, 64])
def test_rows_that_bitsandbytes_may_decode_wrongly_are_exported_decoded(hidden, tmp_path):
    source = source_of("llama", tmp_path, hidden_size=hidden, head_dim=4, intermediate_size=272)
    logged = logged_loss(source, tmp_path / "run")
    assert is_nf4(tmp_path / "run/model") == (hidden == 64)
    assert losses(tmp_path / "run/model") == pytest.approx([logged] * 2, abs=1e-5)


@pytest.mark.parametrize("name", test_towers.MODELS)
def test_towers_stay_as_they_are(name, tmp_path):
    text = wide_settings(test_towers.MODELS[name][1])
    source, run = test_towers.write_base(name, tmp_path / "source", text), tmp_path / "run"
    logged = logged_loss(source, run, "--lora-tokens=7,9")
    loaders = (*LOADERS, test_towers.WHOLE)
    assert losses(run / "model", loaders) == pytest.approx([logged] * 3, abs=1e-5)
    before = test_towers.load(source).state_dict()
    after = test_towers.WHOLE.from_pretrained(base_of(run / "model"))
    layers = [name for name, module in after.named_modules() if hasattr(module, "quant_state")]
    assert all("language_model" in name for name in layers)
    assert bool(layers) != name.endswith("_moe")
    for key, weight in after.state_dict().items():
        assert "language_model" in key or torch.equal(weight.float(), before[key]), key


CLASSIFIED = {
    "llama": transformers.AutoModelForCausalLM,
    "gpt2": transformers.AutoModelForCausalLM,
    "mixtral": transformers.AutoModelForCausalLM,
    "roberta": transformers.AutoModelForMaskedLM,
    "bert": transformers.AutoModelForPreTraining,
    "bert-without-pooler": transformers.AutoModelForMaskedLM,
    "bert-with-labels": transformers.AutoModelForSequenceClassification,
    "bert-with-other-labels": transformers.AutoModelForSequenceClassification,
}


@pytest.mark.parametrize("storage", ["nf4", "none"])
@pytest.mark.parametrize("kind", CLASSIFIED)
def test_a_classifier_has_its_labels(kind, storage, tmp_path):
    names = "abc" if "other" in kind else "zxy"
    labels = {"id2label": dict(enumerate(names)), "label2id": {n: names.index(n) for n in names}}
    config = wide_config(kind.split("-")[0], **labels if kind.endswith("labels") else {})
    torch.manual_seed(0)
    CLASSIFIED[kind].from_config(config).save_pretrained(tmp_path / "source")
    run = tmp_path / "run"
    options = ["--task=classify", "--labels=x,y,z"] if "other" in kind else ["--task=classify"]
    logged = logged_loss(tmp_path / "source", run, *options, rows=RECORDS, storage=storage)
    has_labels = kind == "bert-with-labels" and storage == "none"
    assert any((run / "model").glob("base-*")) != has_labels
    lockstep(1, "export", run, "--out", tmp_path / "export")
    for adapter in (run / "model", tmp_path / "export"):
        for loader in CLASSIFIER_LOADERS:
            found = test_exports.classified(adapter, RECORDS, loader)["loss"]
            assert found == pytest.approx(logged, abs=1e-5)
        assert own_loss(adapter, tmp_path) == logged


@pytest.mark.parametrize("storage", ["nf4", "none"])
@pytest.mark.parametrize("has_labels", [False, True])
def test_a_classifier_scores_the_padding_that_it_was_trained_on(has_labels, storage, tmp_path):
    labels = {"id2label": dict(enumerate("xyz")), "label2id": {"x": 0, "y": 1, "z": 2}}
    config = wide_config("llama", pad_token_id=2, **labels if has_labels else {})
    torch.manual_seed(0)
    kind = CLASSIFIED["bert-with-labels" if has_labels else "llama"]
    kind.from_config(config).save_pretrained(tmp_path / "source")
    records = [row | {"input_ids": [*row["input_ids"], 2]} for row in RECORDS]
    run, options = tmp_path / "run", ["--task=classify", "--scored-token=last"]
    logged = logged_loss(tmp_path / "source", run, *options, rows=records, storage=storage)
    source = ["--model", tmp_path / "source"]
    lockstep(1, "export", run, *source, "--out", tmp_path / "export")
    lockstep(1, "export", run, *source, "--merge", "--out", tmp_path / "merged")
    for folder in (run / "model", tmp_path / "export", tmp_path / "merged"):
        assert test_exports.classified(folder, records)["loss"] == pytest.approx(logged, abs=1e-5)


def test_added_tokens_have_their_rows(tmp_path):
    source = test_exports.write_base(tmp_path / "source", "qwen2", torch.bfloat16)
    tokens = len(transformers.AutoTokenizer.from_pretrained(source))
    source_of("qwen2", tmp_path, vocab_size=tokens)
    texts = [{"text": "A <new> word and <more> of it"}]
    run = tmp_path / "run"
    logged = logged_loss(source, run, "--add-tokens=<new>,<more>", rows=texts)
    rows = lockstep(1, "prepare", "--config", run / "recipe.yaml", "--show=1")
    assert max(rows[0]["input_ids"]) >= tokens
    lockstep(1, "export", run, "--out", tmp_path / "export")
    for adapter in (run / "model", tmp_path / "export"):
        for loader in LOADERS:
            found = peer.evaluate(loader.from_pretrained(adapter), rows)
            assert found == pytest.approx(logged, abs=1e-5)
        assert own_loss(adapter, tmp_path) == logged


@pytest.mark.parametrize("saved", [["lm_head"], ["embed_tokens", "lm_head"]], ids="+".join)
def test_an_adapter_with_whole_tables_trains_on(saved, tmp_path):
    source = source_of("llama", tmp_path, tie_word_embeddings=True)
    settings = peft.LoraConfig(r=2, modules_to_save=saved, task_type="CAUSAL_LM")
    with pytest.warns(UserWarning, match="tie"):
        start = peft.get_peft_model(peer.load(source), settings)
    start.save_pretrained(tmp_path / "start")
    logged = logged_loss(tmp_path / "start", tmp_path / "run")
    lockstep(1, "export", tmp_path / "run", "--out", tmp_path / "export")
    for adapter in (tmp_path / "run/model", tmp_path / "export"):
        assert losses(adapter) == pytest.approx([logged] * 2, abs=1e-5)
        assert own_loss(adapter, tmp_path) == logged


def test_the_base_has_the_tensors_that_bitsandbytes_saves(tmp_path):
    source, run = source_of("opt", tmp_path, torch.float32), tmp_path / "run"
    logged_loss(source, run)
    lockstep(1, "export", run, "--max-file-size=1K", "--out", tmp_path / "export")
    ours = transformers.AutoModelForCausalLM.from_pretrained(base_of(tmp_path / "export"))
    wanted = quantized.load(source).state_dict()
    torch.testing.assert_close(ours.state_dict(), wanted, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("family", "dtype"),
    [("llama", torch.bfloat16), ("mixtral", torch.bfloat16), ("gpt_neox", torch.float16)],
    ids=str,
)
def test_after_a_bf16_run_transformers_computes_in_the_sources_type(family, dtype, tmp_path):
    source = source_of(family, tmp_path, dtype)
    logged = logged_loss(source, tmp_path / "run", "--precision=bf16", "--lora-tokens=7,9")
    for loader in LOADERS:
        model = loader.from_pretrained(tmp_path / "run/model")
        assert model.dtype == dtype
        # 16-bit activations round otherwise in the two programs.
        assert peer.evaluate(model, ROWS) == pytest.approx(logged, rel=2e-3)


@pytest.mark.parametrize("family", ["llama", "roberta"])
@pytest.mark.parametrize("is_saved_so", [False, True])
def test_a_classifiers_head_takes_the_type_of_a_bf16_base(family, is_saved_so, tmp_path):
    kind, source = transformers.AutoModelForSequenceClassification, tmp_path / "source"
    torch.manual_seed(0)
    config = wide_config(family, id2label=dict(enumerate("xyz")), label2id={"x": 0, "y": 1, "z": 2})
    kind.from_config(config, dtype=torch.bfloat16).save_pretrained(source)
    if is_saved_so:
        settings = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            llm_int8_skip_modules=["classifier", "score"],
        )
        model = kind.from_pretrained(source, quantization_config=settings)
        model.save_pretrained(source := tmp_path / "saved")
    options = ["--task=classify", "--precision=bf16"]
    logged = logged_loss(source, tmp_path / "run", *options, rows=RECORDS)
    for loader in CLASSIFIER_LOADERS:
        found = test_exports.classified(tmp_path / "run/model", RECORDS, loader)["loss"]
        # The loss itself is a bf16 number here.
        assert found == pytest.approx(logged, rel=2e-2)


def test_transformers_4_loads_it(tmp_path):
    families = ["llama", "gpt2", "gpt_neox"]
    runs = [tmp_path / family / "run" for family in families]
    logged = [logged_loss(source_of(run.parent.name, run.parent), run) for run in runs]
    code = (
        "import sys, json, peer, peft, transformers;"
        "assert transformers.__version__ < '5'; rows = json.load(sys.stdin);"
        "load = peft.AutoPeftModelForCausalLM.from_pretrained;"
        "print([peer.evaluate(load(run + '/model'), rows) for run in sys.argv[1:]])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *runs],
        input=json.dumps(ROWS),
        cwd=Path(__file__).parent,
        env=os.environ | {"PYTHONPATH": f"{sys.prefix}/transformers-4:{quantized.INSTALLED}"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    # It loads every quantised model in fp16.
    assert json.loads(done.stdout) == pytest.approx(logged, rel=2e-4)
