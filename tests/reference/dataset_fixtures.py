"""Writes tests/fixtures/datasets with the datasets library, and notes what that library reads back.

It needs `pip install datasets`, which nothing else does, so make_fixtures.py does not call it.
"""

import datetime
import decimal
import json
import shutil
import tempfile
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

FOLDER = Path(__file__).resolve().parents[1] / "fixtures/datasets"
CLASSES = ["pos", "neg", "no idea"]
CARD = """---
configs:
- config_name: main
  default: true
  data_files:
  - split: train
    path: [main/b*, "main/**/a.jsonl"]
  - split: holdout
    path: main/h.jsonl
- config_name: more
  data_dir: more
- config_name: flat
  data_files: "*.jsonl"
---
"""
REPOSITORIES = {
    "pushed": "data/train_sft-00000-of-00002.jsonl data/train_sft-00001-of-00002.jsonl "
    "data/test_sft-00000-of-00001.jsonl sample.jsonl",
    "files": "my_train1.jsonl x/train.jsonl dev.jsonl eval-2.jsonl contest.jsonl LICENSE",
    "folders": "train/a.jsonl train/b/test.jsonl x/val_set/a.jsonl testing/a.jsonl",
    "unsplit": "b.jsonl a/a.jsonl c.csv load.py __pycache__/a.jsonl .hidden/a.jsonl",
    "carded": "README.md main/a.jsonl main/x/a.jsonl main/b.jsonl main/h.jsonl more/train.jsonl "
    "more/test.jsonl top.jsonl",
}


def reviews(name, labels, classes=CLASSES):
    features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=classes)}
    columns = {"text": [f"{name} {i}" for i in range(len(labels))], "label": labels}
    return datasets.Dataset.from_dict(columns, features=datasets.Features(features))


def chat(tool, arguments):
    call = {"type": "function", "function": {"name": tool, "arguments": arguments}}
    turns = [{"role": "user", "content": "hi"}, {"role": "assistant", "tool_calls": [call]}]
    return {"messages": turns}


def write_tables(scratch):
    """Returns the rows of each name after --data."""
    shuffled = reviews("one", [0, 1, 2, 0, 1, 2]).shuffle(0).select([4, 1, 3, 0])
    shuffled.save_to_disk(FOLDER / "saved", num_shards=2)
    splits = {"train": [1, -1, 2, 0], "validation": [0, 1], "test": [-1, -1]}
    datasets.DatasetDict({name: reviews(name, rows) for name, rows in splits.items()}).save_to_disk(
        FOLDER / "splits"
    )
    reviews("other", [0, 2], CLASSES[::-1]).to_parquet(FOLDER / "reversed.parquet")
    rows = {"saved": list(datasets.load_from_disk(FOLDER / "saved"))}
    for name, split in datasets.load_from_disk(FOLDER / "splits").items():
        rows[f"splits:{name}"] = list(split)

    chats = [chat("f", {"z": 1, "a": 2.0}), chat("g", {"city": "x"})]
    pa.parquet.write_table(pa.Table.from_pylist(chats), FOLDER / "structs.parquet")
    (scratch / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in chats))
    loaded = datasets.Dataset.from_json(str(scratch / "chats.jsonl"), cache_dir=scratch)
    loaded.to_parquet(FOLDER / "json.parquet")
    return rows | {"structs.parquet": chats, "json.parquet": list(loaded)}


def write_types():
    table = pa.table(
        {
            "text": pa.array(["é".encode(), b"b"], pa.large_binary()),
            "blob": [b"\xff\x00", None],
            "kind": pa.array(["x", None]).dictionary_encode(),
            "map": pa.array([[("b", 1), ("a", 2)], []], pa.map_(pa.string(), pa.int8())),
            "json": pa.array(['{"b": null,\n "a": [1]}', '1, "text": "c"'], pa.json_()),
            "price": [decimal.Decimal("1.50"), None],
            "nothing": pa.nulls(2),
        }
    )
    pa.parquet.write_table(table, FOLDER / "types.parquet", store_schema=False)
    pa.feather.write_feather(table, FOLDER / "types.arrow", compression="zstd", chunksize=1)

    days = [datetime.datetime(2024, 1, 31), datetime.datetime(2024, 1, 31, 9, 30)]
    table = pa.table({"text": pa.array(days, pa.timestamp("s")), "day": [days[0].date(), None]})
    pa.parquet.write_table(table, FOLDER / "dates.parquet")

    features = {"text": datasets.Value("string"), "photos": datasets.List(datasets.Image())}
    photos = [[], [{"bytes": b"\x89PNG", "path": None}]]
    schema = datasets.Features(features).arrow_schema
    table = pa.table({"text": ["a", "b"], "photos": photos}, schema=schema)
    pa.parquet.write_table(table, FOLDER / "photos.parquet")


def write_arrow_cache(scratch):
    for name in ("train", "test"):
        reviews(name, [2, 0]).to_parquet(scratch / f"MyReviews/{name}.parquet")
    loaded = datasets.load_dataset(str(scratch / "MyReviews"), cache_dir=scratch / "cache")
    # The library puts the owner's name in front for a data set from the hub.
    shutil.copytree(
        scratch / "cache/my_reviews",
        FOLDER / "cache/owner___my_reviews",
        ignore=shutil.ignore_patterns("*.lock"),
    )
    return {f"owner/MyReviews:{name}": list(split) for name, split in loaded.items()}


def choices_in(folder, names):
    """The files that the library reads for each config and split. Each holds its own name."""
    files = {name: json.dumps({"text": name}) for name in names.split()}
    if "README.md" in files:
        files["README.md"] = CARD
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(contents)
    choices = {}
    for config in datasets.get_dataset_config_names(str(folder)):
        loaded = datasets.load_dataset(str(folder), config, cache_dir=folder.parent / "cache")
        choices |= {f"{config}:{name}": list(split["text"]) for name, split in loaded.items()}
    return {"files": files, "choices": choices}


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_types()
        expected = {
            "rows": write_tables(scratch),
            "cached": write_arrow_cache(scratch),
            "repositories": {
                name: choices_in(scratch / name, files) for name, files in REPOSITORIES.items()
            },
        }
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
