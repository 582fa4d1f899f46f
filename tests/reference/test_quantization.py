"""NF4 and QLoRA against bitsandbytes, transformers and PEFT."""

import json
import subprocess

import peer
import peft
import pytest
import quantized
import torch
import transformers
from safetensors.torch import load_file
from test_adapters import DATA, RECIPE, ROWS
from test_live import PROGRAM, lockstep

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")

SHARED = {"vocab_size": 397, "num_hidden_layers": 2, "initializer_range": 0.1}
NO_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
# The largest matrices have more than the 256 scales that double quantisation takes together.
CONFIGS = {
    "llama": transformers.LlamaConfig(
        hidden_size=64, intermediate_size=320, num_attention_heads=2, **SHARED
    ),
    # Runs of 64 weights cross rows, and a matrix's last run is short.
    "uneven": transformers.LlamaConfig(
        hidden_size=76, intermediate_size=230, num_attention_heads=2, **SHARED
    ),
    # With AVX-512, bitsandbytes 0.50 decodes rows of 272, the default, wrongly: its own round trip
    # is off by 23% instead of 9%. Rows of 288 fail too.
    "gpt2": transformers.GPT2Config(
        n_embd=68,
        n_inner=268,
        n_head=2,
        n_positions=128,
        bos_token_id=1,
        eos_token_id=2,
        **SHARED,
        **NO_DROPOUT,
    ),
}
DOUBLE = {"bnb_4bit_use_double_quant": True}


def plain_folder(family, folder, dtype=torch.float32):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[family], dtype=torch.float32)
    model.to(dtype).save_pretrained(folder)
    return folder


def untrained_run(model, run, *options):
    idle = ["--data", DATA, "--steps=1", "--global-batch=1", "--lr=0"]
    lockstep(1, "train", "--model", model, *idle, *options, "--out", run)
    return run


def merged(run):
    lockstep(1, "export", run, "--merge", "--out", run.with_name("merged"))
    return run.with_name("merged")


def assert_holds_the_decoded_weights(folder, model):
    found, wanted = load_file(folder / "model.safetensors"), quantized.decoded_weights(model)
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("family", "dtype"),
    [("llama", torch.float32), ("uneven", torch.bfloat16), ("gpt2", torch.float32)],
    ids=str,
)
def test_quantising_at_load_gives_the_weights_of_bitsandbytes(family, dtype, tmp_path):
    plain = plain_folder(family, tmp_path / "plain", dtype)
    run = untrained_run(plain, tmp_path / "run", "--lora-rank=2", "--quantize=nf4")
    assert_holds_the_decoded_weights(merged(run), quantized.load(plain))


SAVED = {
    "fp32": ("uneven", torch.float32, {}),
    "double": ("uneven", torch.float32, DOUBLE),
    "fp16-skipping": ("uneven", torch.float16, {"llm_int8_skip_modules": ["lm_head", "up_proj"]}),
    "bf16-storage": ("llama", torch.bfloat16, DOUBLE | {"bnb_4bit_quant_storage": "bfloat16"}),
    "gpt2": ("gpt2", torch.bfloat16, DOUBLE),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_saved_folder_gives_the_weights_of_bitsandbytes(kind, tmp_path):
    family, dtype, settings = SAVED[kind]
    model = quantized.load(plain_folder(family, tmp_path / "plain"), dtype, **settings)
    model.save_pretrained(tmp_path / "saved", max_shard_size="20KB" if settings else "1GB")
    run = untrained_run(tmp_path / "saved", tmp_path / "run", "--lora-rank=2")
    assert_holds_the_decoded_weights(merged(run), model)
    in_full = ["--quantize=none", "--export-dtype=fp32"]
    run = untrained_run(tmp_path / "saved", tmp_path / "full", *in_full)
    assert_holds_the_decoded_weights(run / "model", model)
    assert "quantization_config" not in json.loads((run / "model/config.json").read_text())


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"bnb_4bit_quant_type": "fp4"}, 'found "fp4"'),
        ({"load_in_4bit": False, "load_in_8bit": True}, "load_in_8bit"),
    ],
)
def test_other_types_are_refused_by_name(settings, name, tmp_path):
    model = quantized.load(plain_folder("llama", tmp_path / "plain"), **settings)
    model.save_pretrained(tmp_path / "saved")
    command = [PROGRAM, "eval", "--model", "saved", "--data", DATA]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert name in result.stderr


def train_beside_peft(base, folder, *options):
    """Returns the run and its logged evaluation loss."""
    # With B at zero, the first step would say nothing about A.
    config = peft.LoraConfig(
        r=4, init_lora_weights=False, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(base, config)
    model.save_pretrained(folder / "start")
    run = folder / "run"
    files = ["--model", folder / "start", "--data", DATA, "--eval-data", DATA, "--out", run]
    steps = lockstep(2, "train", *files, *RECIPE.options(), "--zero=3", *options)
    for ours, theirs in zip(steps, peer.train(model, ROWS, RECIPE), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], abs=1e-5)
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=1e-4)
    saved = load_file(run / "model/adapter_model.safetensors")
    torch.testing.assert_close(saved, peft.get_peft_model_state_dict(model), rtol=0, atol=1e-4)
    return run, json.loads((run / "eval.jsonl").read_text())["loss"]


@pytest.mark.parametrize("family", ["uneven", "gpt2"])
def test_qlora_follows_peft_and_merges_into_what_was_trained(family, tmp_path):
    plain = plain_folder(family, tmp_path / "plain")
    run, logged = train_beside_peft(quantized.load(plain), tmp_path, "--quantize=nf4")

    def loss_on(base):
        return peer.evaluate(peft.PeftModel.from_pretrained(base, run / "model"), ROWS)

    assert loss_on(quantized.load(plain)) == pytest.approx(logged, abs=1e-5)
    assert abs(loss_on(peer.load(plain)) - logged) > 1e-4
    model = transformers.AutoModelForCausalLM.from_pretrained(merged(run))
    assert peer.evaluate(model, ROWS) == pytest.approx(logged, abs=1e-5)


def test_peft_finds_the_saved_folder_that_an_adapter_was_trained_on(tmp_path):
    saved = tmp_path / "saved"
    quantized.load(plain_folder("llama", tmp_path / "plain"), **DOUBLE).save_pretrained(saved)
    base = transformers.AutoModelForCausalLM.from_pretrained(saved)
    run, logged = train_beside_peft(base, tmp_path)
    model = peft.AutoPeftModelForCausalLM.from_pretrained(run / "model")
    assert peer.evaluate(model, ROWS) == pytest.approx(logged, abs=1e-5)
