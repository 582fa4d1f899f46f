"""llama.cpp converts an export, and then has the prompts, answers and ends that `generate` has."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import llama_cpp
import pytest
import tokenizer_shapes as shapes
import torch
import transformers
from huggingface_hub import hf_hub_download
from test_exports import CHATS, write_base
from test_live import MODEL, lockstep, write_lines

NEW_TOKENS = 24
CHATML = "--template=chatml"
CHATML_TOKENS = "--add-tokens=<|im_start|>,<|im_end|>"


def real_tokenizer(folder):
    """The converter knows a byte-level tokenizer by its ids, and refuses any other."""
    shutil.copyfile(hf_hub_download(MODEL, "tokenizer.json"), folder / "tokenizer.json")
    roles = dict.fromkeys(["bos_token", "eos_token", "unk_token"], shapes.END)
    shapes.write_settings(folder, "llama", "GPT2Tokenizer", **roles)


def differences(export, chats):
    """Each chat ends with its only answer. Returns the pairs of ours and theirs that differ."""
    data = write_lines(export.parent / "asked.jsonl", [{"messages": chat} for chat in chats])
    reading = ["--model", export, "--data", data, "--threads=1"]
    rows = lockstep(1, "prepare", *reading, f"--show={len(chats)}")
    answers = lockstep(1, "generate", *reading, f"--max-new-tokens={NEW_TOKENS}")
    found = []
    with llama_cpp.serving(llama_cpp.convert(export)) as asked:
        for chat, row, line in zip(chats, rows, answers, strict=True):
            ours = {name: line[name] for name in ("answer", "answer_ids", "complete")}
            ours["prompt_ids"] = row["input_ids"][: row["labels"].count(-100)]
            theirs = asked.answer(chat[:-1], NEW_TOKENS)
            if theirs["complete"]:
                theirs["answer_ids"].pop()
            found += [
                (name, ours[name], theirs[name]) for name in ours if ours[name] != theirs[name]
            ]
    return found, answers


def train(folder, family, shape, options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(shapes.SHAPES, "real", real_tokenizer)
        base = write_base(folder / "base", family, torch.float32, shape)
    data = write_lines(folder / "chats.jsonl", [{"messages": chat} for chat in CHATS])
    recipe = ["--model", base, "--data", data, "--steps=60", "--lr=0.02", "--lr-schedule=linear"]
    lockstep(
        1, "train", *recipe, "--dropout=false", "--threads=1", *options, "--out", folder / "run"
    )
    if not (folder / "run/model/adapter_config.json").exists():
        return folder / "run/model"
    lockstep(1, "export", folder / "run", "--merge", "--out", folder / "merged")
    return folder / "merged"


CASES = {
    "a new end token": ("llama", "real", [CHATML]),
    "a merged adapter": ("qwen3", "real", [CHATML, "--add-tokens=Work", "--lora-rank=8"]),
    "no start token and no spaces": ("mistral", "mistral", [CHATML, CHATML_TOKENS]),
    "a start token and a space": ("llama", "llama2", ["--template=alpaca"]),
    "an end that is spelled out": ("llama", "llama2", [CHATML]),
    "the class of Phi-4": ("phi4mini", "real", [CHATML]),
    "the context of GPT-2": ("gpt2", "real", [CHATML]),
}


@pytest.mark.parametrize("case", CASES)
def test_answers(case, tmp_path):
    found, answers = differences(train(tmp_path, *CASES[case]), CHATS)
    assert found == []
    assert all(line["complete"] and line["answer_ids"] for line in answers)


def test_settings_for_llama_cpp_leave_transformers_alone(tmp_path):
    text = "Who<|im_end|>may use it?"
    exports, wanted = [], []
    for family, shape in [("llama", "llama3"), ("llama", "llama2"), ("gemma3", "gemma")]:
        (tmp_path / shape).mkdir()
        exports.append(train(tmp_path / shape, family, shape, [CHATML, CHATML_TOKENS]))
        settings = json.loads((exports[-1] / "tokenizer_config.json").read_text())
        assert settings["add_bos_token"] is False
        source = transformers.AutoTokenizer.from_pretrained(tmp_path / shape / "base")
        source.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
        wanted.append(source.encode(text))
        assert wanted[-1][0] == source.bos_token_id
        assert transformers.AutoTokenizer.from_pretrained(exports[-1]).encode(text) == wanted[-1]
    script = (
        "import sys; from transformers import AutoTokenizer as Auto; "
        "print([Auto.from_pretrained(path).encode(sys.argv[1]) for path in sys.argv[2:]])"
    )
    older = os.environ | {"PYTHONPATH": str(Path(sys.prefix) / "transformers-4")}
    printed = subprocess.check_output([sys.executable, "-c", script, text, *exports], env=older)
    assert json.loads(printed) == wanted
