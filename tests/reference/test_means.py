"""The mean of checkpoints against NumPy's, and that of adapters against the mean of the models."""

import numpy
import peft
import pytest
import torch
import transformers
from huggingface_hub import ModelCard
from safetensors.numpy import load_file
from test_live import ROOT, lockstep

FIXTURES = ROOT / "tests/fixtures"
ROWS = ["--data", FIXTURES / "rows.jsonl", "--threads=1"]


def write_base(folder, family, vocabulary):
    config = transformers.AutoConfig.from_pretrained(FIXTURES / "families" / family)
    config.vocab_size, config.max_position_embeddings = vocabulary, 256
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def checkpoints_of(run, model, *options):
    steps = ["--steps=3", "--save-every=1", "--lr=0.02"]
    lockstep(1, "train", "--model", model, *ROWS, *steps, *options, "--out", run)
    return sorted((run / "checkpoints").iterdir())


def exported(folder, *arguments):
    lockstep(1, "export", *arguments, "--out", folder)
    return load_file(folder / "model.safetensors")


def mean_of_exports(folder, checkpoints, *options):
    each = [
        exported(folder / f"alone-{number}", path, "--export-dtype=fp32", *options)
        for number, path in enumerate(checkpoints)
    ]
    return {
        name: numpy.mean([one[name] for one in each], axis=0, dtype=numpy.float64).astype("float32")
        for name in each[0]
    }


def test_the_mean_of_master_weights(tmp_path):
    """The embedding is larger than what is averaged at once."""
    base = write_base(tmp_path / "base", "llama", 33001)
    checkpoints = checkpoints_of(tmp_path / "a", base, "--precision=bf16")
    checkpoints += checkpoints_of(tmp_path / "b", base, "--seed=1")[1:]
    ours = exported(tmp_path / "mean", *checkpoints)
    numpy.testing.assert_equal(ours, mean_of_exports(tmp_path, checkpoints))
    still = ["--steps=1", "--lr=0", "--out", tmp_path / "still"]
    [line] = lockstep(1, "train", "--model", tmp_path / "mean", *ROWS, *still)
    assert ModelCard.load(tmp_path / "mean/README.md").data["lockstep_digest"] == line["digest"]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", ["--lora-tokens=5,9"]),
        ("gpt2", []),
        ("qwen3_moe", []),
        ("qwen3_moe", ["--quantize=nf4"]),
    ],
)
def test_the_mean_of_adapters_is_that_of_their_models(tmp_path, family, options):
    method = [
        write_base(tmp_path / "base", family, 512),
        "--lora-rank=2",
        "--lora-alpha=3",
        *options,
    ]
    checkpoints = checkpoints_of(tmp_path / "a", *method)[1:]
    checkpoints += checkpoints_of(tmp_path / "b", *method, "--seed=1")[2:]
    theirs = mean_of_exports(tmp_path, checkpoints, "--merge")
    ours = exported(tmp_path / "merged", *checkpoints, "--merge")
    assert ours.keys() == theirs.keys()
    for name in theirs:
        numpy.testing.assert_allclose(ours[name], theirs[name], rtol=1e-6, atol=1e-8, err_msg=name)

    lockstep(1, "export", *checkpoints, "--out", tmp_path / "adapter")
    adapter = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")
    merged = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    ids = torch.arange(20)[None]
    torch.testing.assert_close(adapter(input_ids=ids).logits, merged(input_ids=ids).logits)
