"""Writes the rates that DeepSpeed's schedulers apply to `tests/fixtures/deepspeed-rates.json`.

The other tests do not need DeepSpeed, so install it first: `pip install deepspeed`.
"""

import json
from pathlib import Path
from typing import Any

import deepspeed
import torch
from deepspeed.runtime import lr_schedules

RATE, STEPS = 0.004, 9
LENGTH = {"total_num_steps": STEPS}
SCHEDULERS: list[tuple[str, dict[str, Any]]] = [
    ("WarmupLR", {}),
    ("WarmupLR", {"warmup_num_steps": 1, "warmup_max_lr": 0.002, "warmup_type": "linear"}),
    ("WarmupDecayLR", {"warmup_num_steps": 4, **LENGTH}),
    ("WarmupDecayLR", {"warmup_num_steps": 3, "warmup_min_lr": 2e-4, **LENGTH}),
    ("WarmupCosineLR", {"warmup_num_steps": 4, **LENGTH}),
    (
        "WarmupCosineLR",
        {
            "warmup_num_steps": 3,
            "warmup_type": "linear",
            "warmup_min_ratio": 0.25,
            "cos_min_ratio": 0.1,
            **LENGTH,
        },
    ),
]


def applied_rates(name: str, parameters: dict[str, Any]) -> list[float]:
    """DeepSpeed's engine advances its scheduler after each update."""
    optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)], lr=RATE)
    scheduler = getattr(lr_schedules, name)(optimizer, **parameters)
    rates = []
    for _ in range(STEPS):
        rates.append(optimizer.param_groups[0]["lr"])
        scheduler.step()
    return rates


def main() -> None:
    cases = [
        {
            "config": {
                "optimizer": {"type": "AdamW", "params": {"lr": RATE}},
                "scheduler": {"type": name, "params": parameters},
            },
            "rates": applied_rates(name, parameters),
        }
        for name, parameters in SCHEDULERS
    ]
    path = Path(__file__).parents[1] / "fixtures/deepspeed-rates.json"
    path.write_text(json.dumps({"deepspeed": deepspeed.__version__, "cases": cases}) + "\n")


if __name__ == "__main__":
    main()
