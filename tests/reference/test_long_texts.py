"""The rows of long texts, against the overflowing windows of Hugging Face tokenizers."""

import json
import random

import pytest
import tokenizers
from test_live import ROOT, lockstep

MODEL = ROOT / "tests/fixtures/tied"


@pytest.mark.parametrize("is_prepared", [False, True])
def test_rows_are_windows_with_a_stride_of_one(tmp_path, is_prepared):
    generator = random.Random(0)
    words = ["the", "ranks", "give", "中文", "bits"]
    texts = [" ".join(generator.choices(words, k=count)) for count in range(1, 40)]
    data = tmp_path / "a.jsonl"
    data.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    if is_prepared:
        lockstep(2, "prepare", "--model", MODEL, "--data", data, "--out", tmp_path / "a.h5")
        data = tmp_path / "a.h5"
    rows = lockstep(1, "prepare", "--model", MODEL, "--data", data, "--seq-len=9", "--show=999")

    tokenizer = tokenizers.Tokenizer.from_file(str(MODEL / "tokenizer.json"))
    windows = []
    for text in texts:
        encoding = tokenizer.encode(text + "</s>")
        encoding.truncate(9, stride=1)
        windows += [window.ids for window in [encoding, *encoding.overflowing]]
    assert len(windows) > 2 * len(texts)
    assert [row["input_ids"] for row in rows] == windows
    targets = sum(label != -100 for row in rows for label in row["labels"])
    assert targets == sum(len(tokenizer.encode(text + "</s>")) for text in texts)
