"""Folders with a vision or audio tower: the text part trains, and the rest comes out unchanged."""

import json

import peer
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from test_adapters import DATA, FIXTURES, RECIPE, ROWS
from test_live import lockstep, write_lines

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIGLIP = SMALL | {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}
GEMMA4_TOWERS = {
    "vision_config": SMALL
    | {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
    | {"patch_size": 2, "position_embedding_size": 4},
    "audio_config": SMALL
    | {"num_attention_heads": 2, "subsampling_conv_channels": [8, 4], "output_proj_dims": 8},
}
QWEN_TOWER = {
    "vision_config": {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    | {"patch_size": 2, "out_hidden_size": 32, "num_position_embeddings": 4}
}
# By name: the model's type, the fixture of its text part, and its towers.
MODELS = {
    "gemma3": ("gemma3", "gemma3", {"vision_config": SIGLIP, "mm_tokens_per_image": 4}),
    "gemma4": ("gemma4", "gemma4", GEMMA4_TOWERS),
    "gemma4_moe": ("gemma4", "gemma4_moe", GEMMA4_TOWERS | {"audio_config": None}),
    "gemma4_unified": (
        "gemma4_unified",
        "gemma4",
        {
            "vision_config": {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4},
            "audio_config": {"audio_embed_dim": 8},
        },
    ),
    "qwen3_5": ("qwen3_5", "qwen3_5", QWEN_TOWER),
    "qwen3_5_moe": ("qwen3_5_moe", "qwen3_5_moe", QWEN_TOWER),
}
WHOLE = transformers.AutoModelForImageTextToText


def write_base(name, folder, text=None):
    kind, text_fixture, towers = MODELS[name]
    text = text or json.loads((FIXTURES / "families" / text_fixture / "config.json").read_text())
    text |= {"model_type": f"{kind}_text", "output_router_logits": False}
    config = transformers.AutoConfig.for_model(kind, text_config=text, **towers)
    torch.manual_seed(0)
    WHOLE.from_config(config).to(torch.bfloat16).save_pretrained(folder)
    if kind.startswith("qwen"):  # transformers neither makes nor reads the head for later tokens.
        extra = {
            "mtp.fc.weight": torch.randn(4, 4),
            "mtp.layers.0.mlp.experts.0.up_proj.weight": torch.ones(2, 2),
        }
        path = folder / "model.safetensors"
        save_file(load_file(path) | extra, path, {"format": "pt"})
    return folder


def load(folder):
    model, report = WHOLE.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return model


def assert_towers_are_kept(base, export):
    before, after = (load_file(folder / "model.safetensors") for folder in (base, export))
    assert after.keys() == before.keys()
    carried = [key for key in before if "language_model" not in key and "lm_head" not in key]
    assert carried
    torch.testing.assert_close(
        {key: after[key] for key in carried}, {key: before[key] for key in carried}, rtol=0, atol=0
    )
    configs = [json.loads((folder / "config.json").read_text()) for folder in (base, export)]
    assert configs[0]["architectures"] == configs[1]["architectures"]


def losses_by_default(folder):
    kinds = (WHOLE, transformers.AutoModelForCausalLM)
    return [peer.evaluate(kind.from_pretrained(folder), ROWS) for kind in kinds]


@pytest.mark.parametrize("name", MODELS)
def test_the_text_part_trains_and_the_rest_is_carried(name, tmp_path):
    base, run = write_base(name, tmp_path / "base"), tmp_path / "run"
    options = ["--model", base, "--data", DATA, "--eval-data", DATA, *RECIPE.options()]
    steps = lockstep(2, "train", *options, "--zero=3", "--out", run)
    model = load(base)
    for ours, theirs in zip(steps, peer.train(model, ROWS, RECIPE), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], abs=1e-4)

    moved = base.rename(tmp_path / "moved")
    lockstep(
        1,
        "export",
        run / "checkpoints/step-00000006",
        "--model",
        moved,
        "--out",
        tmp_path / "again",
    )
    lockstep(1, "export", run / "model", "--export-dtype=fp16", "--out", tmp_path / "narrow")
    for export in (run / "model", tmp_path / "again", tmp_path / "narrow"):
        assert_towers_are_kept(moved, export)
    wanted = pytest.approx(json.loads((run / "eval.jsonl").read_text())["loss"], abs=1e-5)
    assert losses_by_default(run / "model") == [wanted, wanted]


@pytest.mark.parametrize("name", MODELS)
def test_an_adapter_loads_with_either_class_and_merges(name, tmp_path):
    base, run = tmp_path / "base", tmp_path / "run"
    load(write_base(name, tmp_path / "narrow")).save_pretrained(base)
    options = ["--model", base, "--data", DATA, "--eval-data", DATA, "--lora-rank=2", "--lr=0.05"]
    lockstep(1, "train", *options, "--steps=6", "--lora-tokens=7,9", "--out", run)
    loss = json.loads((run / "eval.jsonl").read_text())["loss"]
    assert abs(loss - peer.evaluate(load(base), ROWS)) > 1e-3
    wanted = pytest.approx(loss, abs=1e-4)

    assert peer.evaluate(peft.PeftModel.from_pretrained(load(base), run / "model"), ROWS) == wanted
    assert (
        peer.evaluate(peft.AutoPeftModelForCausalLM.from_pretrained(run / "model"), ROWS) == wanted
    )
    lockstep(1, "export", run / "model", "--out", tmp_path / "copy")
    assert losses_by_default(tmp_path / "copy") == [wanted, wanted]
    lockstep(1, "export", run, "--merge", "--out", tmp_path / "merged")
    assert_towers_are_kept(base, tmp_path / "merged")
    assert losses_by_default(tmp_path / "merged") == [wanted, wanted]


@pytest.mark.parametrize("targets", ["all-linear", r".*\.0\.mlp.*_proj"])
def test_an_adapter_of_the_text_model_alone_is_taken(targets, tmp_path):
    base = write_base("qwen3_5_moe", tmp_path / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    settings = {"target_modules": targets, "target_parameters": ["experts.down_proj"]}
    model = peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False, **settings))
    model.save_pretrained(tmp_path / "adapter")
    [ours] = lockstep(1, "eval", "--model", tmp_path / "adapter", "--data", DATA)
    assert ours["loss"] == pytest.approx(peer.evaluate(model, ROWS), abs=1e-5)


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5"])
def test_a_classifier_keeps_its_tower(name, tmp_path):
    base, run = write_base(name, tmp_path / "base"), tmp_path / "run"
    records = [{"input_ids": [5 + n, 9, 7 + n], "label": n % 3} for n in range(6)]
    data = write_lines(tmp_path / "data.jsonl", records)
    options = ["--model", base, "--task=classify", "--data", data, "--eval-data", data]
    lockstep(1, "train", *options, "--lr=0.01", "--out", run)
    model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
        run / "model", output_loading_info=True
    )
    assert not report["missing_keys"]
    logits = torch.cat([model(torch.tensor([row["input_ids"]])).logits for row in records])
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor([r["label"] for r in records]))
    assert json.loads((run / "eval.jsonl").read_text())["loss"] == pytest.approx(
        loss.item(), abs=1e-5
    )
