"""The program against live transformers and PyTorch."""

import json
import os
import subprocess
from pathlib import Path

import peer
import pytest
import text_fixtures
import torch
import transformers
from safetensors.torch import load_file

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("LOCKSTEP_PROGRAM", ROOT / "build/bin/lockstep"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def lockstep(ranks, *arguments):
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, str(PROGRAM), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200, check=False)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def exchange(number):
    crates, apples, eaten = number + 3, 7 * number % 11 + 2, number % 4 + 1
    question = f"A shop has {crates} crates of {apples} apples and sells {eaten}. How many remain?"
    total = crates * apples
    answer = f"There are {crates} * {apples} = {total} apples, so {total - eaten} remain."
    return {"prompt": question + " Show the steps." * (number % 3), "response": answer}


@pytest.fixture(scope="module")
def tokenizer():
    peer.load(MODEL)  # Lockstep downloads nothing, so this fills the cache for it.
    # This class follows tokenizer.json as written; AutoTokenizer's would drop its Digits step.
    return transformers.PreTrainedTokenizerFast.from_pretrained(MODEL)


def chat_data(folder, tokenizer, records):
    rows = [peer.chat_row(tokenizer, record["prompt"], record["response"]) for record in records]
    return write_lines(folder / "data.jsonl", records), rows


def test_each_tensors_gradient(tokenizer, tmp_path):
    data, rows = chat_data(tmp_path, tokenizer, [exchange(number) for number in range(3)])
    # With a vast epsilon, AdamW's first step moves each weight by lr / eps times its gradient.
    probe = ["--steps=1", "--clip-norm=0", "--eps=1e12", "--lr=1e18", "--export-dtype=fp32"]
    lockstep(2, "train", "--model", MODEL, "--data", data, *probe, "--out", tmp_path / "run")
    moved = load_file(tmp_path / "run/model/model.safetensors")
    # Over a real vocabulary, PyTorch's fp32 softmax alone moves some gradients by more than 1e-4.
    model = peer.load(MODEL).double()
    peer.backpropagate(model, rows)
    assert moved.keys() == dict(model.named_parameters()).keys()
    for name, weight in model.named_parameters():
        gradient = (weight.detach() - moved[name].double()) * 1e-6
        assert (gradient - weight.grad).norm() < 1e-4 * weight.grad.norm(), name


def test_twelve_steps_and_the_export(tokenizer, tmp_path):
    data, rows = chat_data(tmp_path, tokenizer, [exchange(number) for number in range(23)])
    recipe = peer.Recipe(2, 1, 12, 2e-5, "cosine", warmup_steps=2, weight_decay=0.1)
    out = ["--out", tmp_path / "run", "--export-dtype=fp32", "--zero=3"]
    found = lockstep(2, "train", "--model", MODEL, "--data", data, *recipe.options(), *out)
    model = peer.load(MODEL)
    for ours, theirs in zip(found, peer.train(model, rows, recipe), strict=True):
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, rel=1e-4)

    exported = peer.load(tmp_path / "run/model")
    assert exported.lm_head.weight is exported.model.embed_tokens.weight
    wanted = peer.evaluate(model, rows[:4])
    assert peer.evaluate(exported, rows[:4]) == pytest.approx(wanted, rel=1e-4)
    reloaded = transformers.AutoTokenizer.from_pretrained(tmp_path / "run/model")
    assert peer.chat_row(reloaded, "a", "b") == peer.chat_row(tokenizer, "a", "b")


def test_awkward_text_gets_the_tokens_of_transformers(tokenizer, tmp_path):
    texts = text_fixtures.random_texts(60, seed=4, extra=[])
    # A response that starts with white space would merge with the prompt's last line end.
    records = [{"prompt": text, "response": f"A{text[::-1]}"} for text in texts]
    data, rows = chat_data(tmp_path, tokenizer, records)
    ids = write_lines(tmp_path / "ids.jsonl", rows)
    options = ["eval", "--model", MODEL, "--micro-batch=8", "--data"]
    assert lockstep(1, *options, data) == lockstep(1, *options, ids)


@pytest.mark.parametrize(("count", "length"), [(12, 256), (2, 2048)])
def test_fp32_and_bf16_losses(tokenizer, tmp_path, count, length):
    # Any long English text that never changes would do.
    tokens = tokenizer((ROOT / "LICENSE").read_text() * 2)["input_ids"]
    ids = [tokens[row * length : (row + 1) * length] for row in range(count)]
    rows = [{"input_ids": row, "labels": row} for row in ids]
    options = ["eval", "--model", MODEL, "--data", write_lines(tmp_path / "ids.jsonl", rows)]
    [fp32] = lockstep(1, *options)
    [bf16] = lockstep(1, *options, "--precision=bf16")
    assert fp32["targets"] == count * (length - 1)
    assert fp32["loss"] == pytest.approx(peer.evaluate(peer.load(MODEL), rows), rel=1e-5)
    assert 0 < abs(bf16["loss"] - fp32["loss"]) < 1e-3


@pytest.mark.parametrize(
    ("name", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16), ("fp16", torch.float16)]
)
def test_weights_come_in_and_go_out_as_pytorch_rounds_them(tmp_path, name, dtype):
    config = transformers.LlamaConfig.from_pretrained(ROOT / "tests/fixtures/untied")
    model = transformers.LlamaForCausalLM(config).float()
    model.save_pretrained(tmp_path / "start", max_shard_size="50KB")
    options = ["--data", ROOT / "tests/fixtures/rows.jsonl", "--lr=0", f"--export-dtype={name}"]
    lockstep(3, "train", "--model", tmp_path / "start", *options, "--out", tmp_path / "run")
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run/model")
    torch.testing.assert_close(exported.state_dict(), model.to(dtype).state_dict(), rtol=0, atol=0)
