"""Measures memory: the state of a parameter, the activations, and large models on little of it.

A figure of `state` is judged to 0.1 bytes a parameter, and NF4's to 0.01. The parts disk-3b and
qlora-8b are slow, and run only if named. disk-3b needs 57 GB in --folder, or 39 GB with --moments
int8. The exit code is 1 if a target is missed.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from memory_plans import plans
from memory_state import state
from runs import HERE, PROGRAM, Line, parse_parts, print_verdicts
from trainer import Run, Trainer
from versus.launch import Options


def activations(trainer: Trainer, rounds: int) -> Iterator[Line]:
    runs: dict[str, list[Run]] = {"none": [], "selective": [], "full": []}
    for _ in range(rounds):
        for choice, its_runs in runs.items():
            its_runs.append(trainer.train(HERE, 4, 512, 3, recompute=choice))
    for choice, its_runs in runs.items():
        speed = statistics.median(run.tokens_per_second() for run in its_runs)
        yield {
            "recompute": choice,
            "tokens_per_second": round(speed, 1),
            "peak_mb": round(max(run.peak_bytes for run in its_runs) / 1e6),
            "activations_mb": round(its_runs[0].resources["arenas"]["device"]["activations"] / 1e6),
            "target": "the digests of none",
            "met": all(run.digests() == runs["none"][0].digests() for run in its_runs),
        }


def large(trainer: Trainer, shape: str, target_gb: float, options: Options) -> Iterator[Line]:
    """The target is the run's budget, so the planner chooses the rest of the layout."""
    budget = f"{int(target_gb * 1e9) >> 20}M"
    run = trainer.train(HERE / shape, 1, 256, 2, precision="bf16", host_memory=budget, **options)
    yield {
        "shape": shape,
        "parameters": run.resources["plan"]["parameters"],
        "seconds": round(run.steps[-1]["seconds"], 1),
        "disk_gb": round(run.resources["arenas"]["disk"]["total"] / 1e9, 1),
        "peak_gb": round(run.peak_bytes / 1e9, 2),
        "target": target_gb,
        "met": run.peak_bytes < target_gb * 1e9,
    }


def on_disk(trainer: Trainer, moments: str | None) -> Iterator[Line]:
    options: Options = {"offload_optimizer": "disk", "offload_params": "disk"}
    # The export lands on the same disk.
    options |= {"offload_dir": trainer.folder, "export_dtype": "bf16"}
    return large(trainer, "3b", 4, options | ({"moments": moments} if moments else {}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--moments", choices=["bf16", "int8"], help="for disk-3b (fp32)")
    parser.add_argument("--program", default=PROGRAM, help="a lockstep, in place of building one")
    options = parse_parts(parser, ["state", "activations", "plans"], 2, ["disk-3b", "qlora-8b"])
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        trainer = Trainer(options.program, Path(folder), options.cores)
        parts: dict[str, Callable[[], Iterator[Line]]] = {
            "state": lambda: state(trainer),
            "activations": lambda: activations(trainer, options.rounds),
            "plans": lambda: plans(trainer),
            "disk-3b": lambda: on_disk(trainer, options.moments),
            "qlora-8b": lambda: large(trainer, "8b", 9, {"quantize": "nf4", "lora_rank": 16}),
        }
        return print_verdicts(line for part in options.parts for line in parts[part]())


if __name__ == "__main__":
    sys.exit(main())
