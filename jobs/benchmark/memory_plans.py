"""Whether `plan` fits Llama-3-70B's shape on one GPU. Nothing here is measured."""

import json
import subprocess
import sys
from collections.abc import Iterator

from runs import HERE, Line
from trainer import Trainer
from versus.launch import Options, arguments

# A card of 48 GB leaves 44 GiB beside the driver and the libraries. All weights must stay on it.
QLORA: Options = {"quantize": "nf4", "lora_rank": 16, "offload_params": "none"}
QLORA |= {"device_memory": "44G", "host_memory": "32G"}
# The disk is ample, since the question is how much of it is needed.
FULL = {"device_memory": "78G", "host_memory": "256G", "disk_space": "8T"}


def plan(program: str, options: Options) -> Line:
    usual = {"model": HERE / "70b", "device": "cuda", "seq_len": 2048}
    command = [program, "plan", "--json", *arguments(usual | options)]
    # If nothing fits, it fails but still prints the closest layout.
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not done.stdout:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    found = json.loads(done.stdout)

    def in_gib(sizes: Line) -> Line:
        return {tier: round(size / 2**30, 1) for tier, size in sizes.items() if size}

    return {
        "needs_gib": in_gib(found["needs"]),
        "target_gib": in_gib(found["budgets"]),
        "layout": found["layout"],
        "met": found["fits"],
    }


def plans(trainer: Trainer) -> Iterator[Line]:
    yield {"plan": "QLoRA of 70B on a 48 GB card"} | plan(trainer.program, QLORA)
    on_disk = FULL | {"offload_dir": trainer.folder}
    yield {"plan": "Full fine-tune of 70B on one H100"} | plan(trainer.program, on_disk)
