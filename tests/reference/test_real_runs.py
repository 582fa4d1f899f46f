"""Real weights on real data. That takes minutes, so it runs only if the data is named."""

import json
import os
import signal
import subprocess
from pathlib import Path

import as_a_user
import peer
import pytest
import transformers
from huggingface_hub import snapshot_download
from test_live import ROOT, lockstep, write_lines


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
    command = ["mpirun", "-n", ranks, ROOT / "build/bin/lockstep", *arguments]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as job:
        steps = [json.loads(job.stdout.readline()) for _ in range(after_steps)]
        job.send_signal(signal.SIGINT)
        job.communicate(timeout=300)
    return steps


@pytest.mark.skipif("GSM8K" not in os.environ, reason="set GSM8K to the data set's folder")
@pytest.mark.parametrize(
    "method", [["--lr=3e-4"], ["--lr=2e-3", "--lora-rank=16"]], ids=["full", "lora"]
)
def test_the_readmes_run(method, tmp_path):
    name, run = "HuggingFaceTB/SmolLM2-135M", tmp_path / "run"
    snapshot_download(name)
    [train] = Path(os.environ["GSM8K"]).glob("*train.jsonl")
    [test] = Path(os.environ["GSM8K"]).glob("*test.jsonl")
    records = [json.loads(line) for line in test.read_text().splitlines()[:100]]
    short = [line for line in train.read_text().splitlines(keepends=True) if len(line) <= 400]
    train = tmp_path / "short.jsonl"
    train.write_text("".join(short))
    recipe = ["train", "--model", name, "--template", ROOT / "jobs/chatml.jinja", "--data", train]
    recipe += ["--eval-data", write_lines(tmp_path / "held-out.jsonl", records)]
    recipe += ["--prompt-field=question", "--response-field=answer"]
    recipe += ["--global-batch=4", "--steps=100", "--lr-schedule=linear", *method]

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
    logged = json.loads((run / "eval.jsonl").read_text())["loss"]
    loss = as_a_user.try_export(run / "model", chats, 0)["loss"]
    ended = as_a_user.try_export(run / "model", chats[:10], 400)["ended"]
    print(json.dumps({"logged": logged, "in_transformers": loss, "ended": sum(ended)}))
    assert loss == pytest.approx(logged, rel=0.01)
    assert sum(ended) >= 9
