"""Files that Python's own libraries write, against transformers' tokens for their records."""

import csv
import gzip
import json
import random

import h5py
import numpy as np
import pytest
import transformers
from test_live import ROOT, lockstep

MODEL = ROOT / "tests/fixtures/tied"
PIECES = ["the", " ranks", " ", '"', ",", ";", "\t", "\n", "\\", "中文", "😀", "e\u0301"]


def write_records(path, records, encoding):
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "wt", encoding=encoding, newline="") as file:
        if ".json" in path.suffixes:
            json.dump(records, file, indent=2, ensure_ascii=False)
            return
        dialect = "excel-tab" if ".tsv" in path.suffixes else "excel"
        writer = csv.DictWriter(file, records[0], dialect=dialect)
        writer.writeheader()
        writer.writerows(records)


@pytest.mark.parametrize(
    ("name", "encoding"), [("a.csv", "utf-8-sig"), ("a.tsv.gz", "utf-16"), ("a.json", "utf-8")]
)
def test_prepared_tokens(tmp_path, name, encoding):
    generator = random.Random(name)
    texts = ["a" + "".join(generator.choices(PIECES, k=9)) + "z" for _ in range(600)]
    records = [{"prompt": a, "response": b} for a, b in zip(texts[::2], texts[1::2], strict=True)]
    write_records(tmp_path / name, records, encoding)
    lockstep(1, "prepare", "--model", MODEL, "--data", tmp_path / name, "--out", tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        found = np.split(file["ids"][:], file["starts"][1:-1])

    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(MODEL)
    for ids, record in zip(found, records, strict=True):
        turns = [
            {"role": "user", "content": record["prompt"]},
            {"role": "assistant", "content": record["response"]},
        ]
        assert ids.tolist() == tokenizer.apply_chat_template(turns)["input_ids"]


def test_arrays_that_numpy_saves(tmp_path):
    ids = np.random.default_rng(0).integers(0, 397, (3, 8))
    np.save(tmp_path / "a.npy", ids)
    np.save(tmp_path / "b.npy", ids.astype(np.uint16).ravel())
    ids.astype(np.uint32).tofile(tmp_path / "c.npy")
    rows = lockstep(1, "prepare", "--model", MODEL, "--data", tmp_path, "--seq-len=8", "--show=99")
    assert [row["input_ids"] for row in rows] == ids.tolist() * 3
