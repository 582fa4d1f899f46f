"""Writes tests/fixtures/torch: one dictionary of tensors in each layout that torch.save has."""

import shutil
from pathlib import Path

import torch

LAYOUTS = {
    "zip": {},
    "stream": {"_use_new_zipfile_serialization": False},
    "protocol-4": {"pickle_protocol": 4},
}


def tensors() -> dict[str, torch.Tensor]:
    shared = torch.arange(240.0)
    state = torch.nn.Module().state_dict()  # An OrderedDict with attributes, as models give.
    state["plain"] = shared[:6].view(2, 3)
    state["tied"] = state["plain"]
    state["offset"] = shared[10:14]
    state["transposed"] = shared[20:26].view(2, 3).T
    state["gaps"] = shared.view(2, 120)[:, 1:6:2]
    state["repeated"] = shared[7:9].expand(2, 2)
    state["half"] = torch.nn.Parameter(torch.tensor([0.5, -2.0]).half())
    state["brain"] = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).bfloat16().T
    state["unused.ids"] = torch.arange(3)
    state["unused.scalar"] = torch.tensor(True)
    state["unused.empty"] = torch.zeros(0, 2)
    return state


def main() -> None:
    folder = Path(__file__).parents[1] / "fixtures/torch"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, options in LAYOUTS.items():
        torch.save(tensors(), folder / f"{name}.bin", **options)
    torch.save({"other": torch.ones(1)}, folder / "other.bin")
    torch.save(torch.nn.Identity(), folder / "module.bin")
    torch.save({"state_dict": {}, "epoch": 3}, folder / "nested.bin")


if __name__ == "__main__":
    main()
