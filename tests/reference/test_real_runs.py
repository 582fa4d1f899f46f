"""Real weights on real data. That takes minutes, so it runs only if the data is named."""

import json
import os
import signal
import subprocess
from pathlib import Path

import as_a_user
import peer
import peft
import pytest
import quantized
import torch
import transformers
from huggingface_hub import snapshot_download
from test_live import PROGRAM, ROOT, lockstep, write_lines


@pytest.mark.skipif("ALPACA_ZH" not in os.environ, reason="set ALPACA_ZH to the data set's file")
def test_gpt2_follows_pytorch_on_chinese_alpaca(tmp_path):
    name = "openai-community/gpt2"
    model = peer.load(name)
    transformers.AutoTokenizer.from_pretrained(name)
    recipe = peer.Recipe(2, 1, 30, 1e-5, "cosine", weight_decay=0.05)
    options = [
        "--model",
        name,
        "--data",
        os.environ["ALPACA_ZH"],
        "--template=alpaca",
        "--seq-len=512",
        "--max-prompt-len=256",
        "--dropout=false",
        *recipe.options(),
    ]
    rows = lockstep(1, "prepare", *options, "--show=60")
    ours = lockstep(
        2, "train", *options, "--zero=2", "--offload-optimizer=host", "--out", tmp_path / "run"
    )
    theirs = peer.train(model, rows, recipe)
    gaps = [abs(own["loss"] / other["loss"] - 1) for own, other in zip(ours, theirs, strict=True)]
    print(
        json.dumps({"first": ours[0]["loss"], "last": ours[-1]["loss"], "largest_gap": max(gaps)})
    )
    assert max(gaps) < 1e-4


def gsm8k_texts(folder, count):
    [train] = Path(os.environ["GSM8K"]).glob("*train.jsonl")
    records = map(json.loads, train.read_text().splitlines()[:count])
    texts = [{"text": record["question"] + "\n" + record["answer"]} for record in records]
    return write_lines(folder / "texts.jsonl", texts)


def prepared_rows(options, count):
    rows = lockstep(1, "prepare", *options, f"--show={count}")
    return [{"labels": row["input_ids"]} | row for row in rows]


@pytest.mark.skipif("GSM8K" not in os.environ, reason="set GSM8K to the data set's folder")
def test_pythia_follows_pytorch(tmp_path):
    name = "EleutherAI/pythia-70m"
    model = peer.load(name)
    transformers.AutoTokenizer.from_pretrained(name)
    recipe = peer.Recipe(2, 1, 30, 1e-5)
    options = ["--model", name, "--data", gsm8k_texts(tmp_path, 60), *recipe.options()]
    rows = prepared_rows(options, 60)
    ours = lockstep(2, "train", *options, "--zero=3", "--out", tmp_path / "run")
    # This model magnifies rounding so much that fp32 is no reference for it, in any program.
    exact = peer.train(peer.load(name).double(), rows, recipe)

    def largest_gap(steps):
        return max(abs(a["loss"] / b["loss"] - 1) for a, b in zip(steps, exact, strict=True))

    gaps = {"ours": largest_gap(ours), "pytorch": largest_gap(peer.train(model, rows, recipe))}
    print(json.dumps({"first": ours[0]["loss"], "last": ours[-1]["loss"], "gaps": gaps}))
    assert ours[0]["loss"] == pytest.approx(exact[0]["loss"], rel=1e-4)
    assert gaps["ours"] < 2 * gaps["pytorch"]


@pytest.mark.skipif(
    not {"GSM8K", "LARGE_RUN"} <= os.environ.keys(), reason="set GSM8K, and LARGE_RUN=1"
)
def test_smollm3_has_the_loss_of_transformers_and_takes_lora_steps(tmp_path):
    name = "HuggingFaceTB/SmolLM3-3B"
    snapshot_download(name)
    options = ["--model", name, "--data", gsm8k_texts(tmp_path, 20), "--seq-len=128"]
    rows = prepared_rows(options, 99)[:20]
    options[3] = write_lines(tmp_path / "rows.jsonl", rows)
    [ours] = lockstep(1, "eval", *options, "--precision=fp32")
    lora = ["--lora-rank=8", "--precision=bf16", "--global-batch=2", "--steps=3", "--lr=1e-3"]
    steps = lockstep(1, "train", *options, *lora, "--out", tmp_path / "run")
    theirs = peer.evaluate(peer.load(name), rows)
    print(json.dumps({"ours": ours, "theirs": theirs, "steps": steps}))
    assert ours["loss"] == pytest.approx(theirs, rel=1e-5)
    assert len({step["digest"] for step in steps}) == 3


def interrupt(ranks, arguments, after_steps):
    command = ["mpirun", "-n", ranks, PROGRAM, *arguments]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as job:
        steps = [json.loads(job.stdout.readline()) for _ in range(after_steps)]
        job.send_signal(signal.SIGINT)
        job.communicate(timeout=300)
    return steps


READMES_MODEL = "HuggingFaceTB/SmolLM2-135M"
READMES_STEPS = ["--global-batch=4", "--steps=100", "--lr-schedule=linear"]


def readmes_data(folder):
    """The options that turn records into rows, the file to train on, and the held-out file."""
    snapshot_download(READMES_MODEL)
    [train] = Path(os.environ["GSM8K"]).glob("*train.jsonl")
    [test] = Path(os.environ["GSM8K"]).glob("*test.jsonl")
    short = [line for line in train.read_text().splitlines(keepends=True) if len(line) <= 400]
    (folder / "short.jsonl").write_text("".join(short))
    records = map(json.loads, test.read_text().splitlines()[:100])
    reading = ["--model", READMES_MODEL, "--template", ROOT / "jobs/chatml.jinja"]
    reading += ["--prompt-field=question", "--response-field=answer"]
    return reading, folder / "short.jsonl", write_lines(folder / "held-out.jsonl", records)


def logged_loss(run):
    return json.loads((run / "eval.jsonl").read_text())["loss"]


@pytest.mark.skipif("GSM8K" not in os.environ, reason="set GSM8K to the data set's folder")
@pytest.mark.parametrize(
    "method", [["--lr=3e-4"], ["--lr=2e-3", "--lora-rank=16"]], ids=["full", "lora"]
)
def test_the_readmes_run(method, tmp_path):
    run = tmp_path / "run"
    reading, train, held_out = readmes_data(tmp_path)
    records = map(json.loads, held_out.read_text().splitlines())
    recipe = ["train", *reading, "--data", train, "--eval-data", held_out, *READMES_STEPS, *method]

    first_steps = interrupt(2, [*recipe, "--out", run], 20)
    last_steps = lockstep(2, *recipe, "--out", run)
    assert 20 < last_steps[0]["step"] < 25
    plain = lockstep(1, *recipe, "--stop-after=2", "--out", tmp_path / "plain")
    assert plain[-1]["digest"] == first_steps[1]["digest"]

    chats = [
        [
            {"role": "user", "content": row["question"]},
            {"role": "assistant", "content": row["answer"]},
        ]
        for row in records
    ]
    logged = logged_loss(run)
    loss = as_a_user.try_export(run / "model", chats, 0)["loss"]
    ended = as_a_user.try_export(run / "model", chats[:10], 400)["ended"]
    print(json.dumps({"logged": logged, "in_transformers": loss, "ended": sum(ended)}))
    assert loss == pytest.approx(logged, rel=0.01)
    assert sum(ended) >= 9


@pytest.mark.skipif("GSM8K" not in os.environ, reason="set GSM8K to the data set's folder")
def test_the_readmes_run_with_narrow_moments(tmp_path):
    reading, train, held_out = readmes_data(tmp_path)
    recipe = [*reading, "--data", train, "--eval-data", held_out, *READMES_STEPS, "--lr=3e-4"]
    losses = {}
    for moments in ("fp32", "bf16", "int8"):
        run = tmp_path / moments
        lockstep(1, "train", *recipe, "--moments", moments, "--save-every=never", "--out", run)
        losses[moments] = logged_loss(run)
    print(json.dumps(losses))
    for moments in ("bf16", "int8"):
        assert 0 < abs(losses[moments] / losses["fp32"] - 1) < 0.01, moments


@pytest.mark.skipif("GSM8K" not in os.environ, reason="set GSM8K to the data set's folder")
def test_the_readmes_run_with_qlora(tmp_path):
    reading, train, held_out = readmes_data(tmp_path)
    torch.manual_seed(0)
    config = peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(quantized.load(READMES_MODEL), config)
    model.save_pretrained(tmp_path / "start")
    recipe = peer.Recipe(4, 1, 100, 2e-3, "linear")
    options = [*reading, "--adapter", tmp_path / "start", "--quantize=nf4", *recipe.options()]
    # PEFT trains neither the rows of ChatML's tokens nor an end token after each chat.
    options += ["--lora-tokens=none", "--close-chats=never"]
    run = tmp_path / "run"
    steps = lockstep(1, "train", *options, "--data", train, "--eval-data", held_out, "--out", run)

    their_steps = peer.train(model, prepared_rows([*options, "--data", train], 400), recipe)
    theirs = peer.evaluate(model, prepared_rows([*options, "--data", held_out], 100))
    gaps = [abs(a["loss"] / b["loss"] - 1) for a, b in zip(steps, their_steps, strict=True)]
    print(json.dumps({"ours": logged_loss(run), "peft": theirs, "largest_gap": max(gaps)}))
    assert [step["targets"] for step in steps] == [step["targets"] for step in their_steps]
    assert logged_loss(run) == pytest.approx(theirs, rel=0.01)
