"""Turns the rows that `lockstep prepare --show` prints into the inputs of transformers."""

from typing import Any

import torch

Row = dict[str, Any]
NO_TARGET = -100


def groups(rows: list[Row], size: int) -> list[list[Row]]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def has_class(row: Row) -> bool:
    return isinstance(row.get("labels"), int)


def labels_of(row: Row) -> list[int]:
    """No token of its own row precedes the first, so that is never a target."""
    labels = row["labels" if "labels" in row else "input_ids"]
    return [NO_TARGET, *labels[1:]]


def count_targets(rows: list[Row]) -> int:
    if has_class(rows[0]):
        return len(rows)
    return sum(label != NO_TARGET for row in rows for label in labels_of(row))


def packed(rows: list[Row]) -> dict[str, Any]:
    """One row without padding. transformers tells the examples apart by their positions."""
    return {
        "input_ids": [[token for row in rows for token in row["input_ids"]]],
        "labels": [[label for row in rows for label in labels_of(row)]],
        "position_ids": [[place for row in rows for place in range(len(row["input_ids"]))]],
    }


def padded(rows: list[Row]) -> dict[str, Any]:
    longest = max(len(row["input_ids"]) for row in rows)

    def pad(lists: list[list[int]], filler: int) -> list[list[int]]:
        return [values + [filler] * (longest - len(values)) for values in lists]

    ids = [row["input_ids"] for row in rows]
    if not has_class(rows[0]):
        # Causal attention never sees padding on the right, and is faster without a mask.
        return {"input_ids": pad(ids, 0), "labels": pad(list(map(labels_of, rows)), NO_TARGET)}
    return {
        "input_ids": pad(ids, 0),
        "token_type_ids": pad([row["token_type_ids"] for row in rows], 0),
        "attention_mask": pad([[1] * len(row) for row in ids], 0),
        "labels": [row["labels"] for row in rows],
    }


def collate(rows: list[Row], pack: bool, device: str) -> dict[str, torch.Tensor]:
    lists = packed(rows) if pack else padded(rows)
    return {name: torch.tensor(values, device=device) for name, values in lists.items()}
