"""One long row: cut into chunks, shared by two ranks, and in little memory.

`nodes` needs root, and starts a Slurm cluster of two nodes on this machine. `plans` runs nothing.
The exit code is 1 if a target is missed.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from runs import HERE, PROGRAM, Line, execute, parse_parts, print_verdicts, write_rows
from scale_runs import median_ratio
from versus.cluster import Cluster
from versus.launch import Options, arguments

LEAST_SPEED_UP = 1.7
MOST_MEMORY_SHARE = 0.6
MOST_CHUNKING_COST = 0.03
MOST_GROWTH = 10

LONGEST = 131_072
LONGEST_BUDGET = "1100M"
FEW_LAYERS = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 704,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "vocab_size": 8192,
}
# What ALST reports for Llama-8B on H100s, in a node with 1.9 TB of memory.
ALST = {1: 500_000, 8: 3_700_000}
# By the number of GPUs: the tokens, and the host memory of each rank.
PLANNED = {1: (500_000, "512G"), 8: (4_000_000, "220G")}


@dataclass
class Step:
    seconds: float
    digest: str
    peak_bytes: int
    resources: Line

    def activation_bytes(self) -> int:
        """With the buffers of exchanges. All ranks allocate the same."""
        device = self.resources["arenas"]["device"]
        return int(device["activations"] + device.get("transfer_buffers", 0))


@dataclass
class LongRows:
    options: argparse.Namespace
    folder: Path

    def step(self, config: Line, length: int, more: Options, launcher: Sequence[str] = ()) -> Step:
        """At this length one step needs no warming up."""
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            model = Path(name)
            (model / "config.json").write_text(json.dumps(config))
            data = write_rows(model / "row.jsonl", model, 1, length)
            recipe = {"model": model, "init": "random", "data": data, "seq_len": length}
            run = {"global_batch": 1, "steps": 1, "save_every": "never", "out": model / "run"}
            [line], peak = execute([*launcher, PROGRAM, "train", *arguments(recipe | run | more)])
            resources = json.loads((model / "run/resources.json").read_text())
        return Step(line["seconds"], line["digest"], peak, resources)

    def row(self, ranks: int, chunk_tokens: int, launcher: Sequence[str] = ()) -> Step:
        config = json.loads((HERE / "config.json").read_text())
        config["num_hidden_layers"] = self.options.layers
        layout = {"threads": 1, "row_ranks": ranks, "recompute": self.options.recompute}
        return self.step(
            config, self.options.length, layout | {"chunk_tokens": chunk_tokens}, launcher
        )

    def shared(self, case: str, alone: list[Step], shared: list[Step]) -> Line:
        speed_up = median_ratio(seconds_of(alone), seconds_of(shared))
        memory = shared[0].activation_bytes() / alone[0].activation_bytes()
        agree = len({step.digest for step in alone + shared}) == 1
        return {
            "case": case,
            "seconds": round(statistics.median(seconds_of(shared)), 2),
            "speed_up": round(speed_up, 3),
            "activation_bytes": shared[0].activation_bytes(),
            "memory_share": round(memory, 3),
            "digests_agree": agree,
            "met": agree and speed_up >= LEAST_SPEED_UP and memory <= MOST_MEMORY_SHARE,
        }

    def split(self) -> Iterator[Line]:
        chunk = self.options.chunk_tokens
        on_two = ["mpirun", "-n", "2", "--bind-to", "none"]
        rounds = [
            (self.row(1, 0), self.row(1, chunk), self.row(2, chunk, on_two))
            for _ in range(self.options.rounds)
        ]
        whole, alone, shared = (list(steps) for steps in zip(*rounds, strict=True))
        cost = median_ratio(seconds_of(alone), seconds_of(whole)) - 1
        yield {
            "case": "one rank, whole and in chunks",
            "seconds": [round(statistics.median(seconds_of(each)), 2) for each in (whole, alone)],
            "activation_bytes": [each[0].activation_bytes() for each in (whole, alone)],
            "chunking_cost": round(cost, 4),
            "met": cost < MOST_CHUNKING_COST,
        }
        yield self.shared("two ranks", alone, shared)

    def nodes(self) -> Iterator[Line]:
        cluster, chunk = Cluster(self.folder / "cluster"), self.options.chunk_tokens
        cluster.do("up")
        try:
            rounds = [
                (self.row(1, chunk), self.row(2, chunk, cluster.one_rank_on_each_node()))
                for _ in range(self.options.rounds)
            ]
        finally:
            cluster.do("down")
        yield self.shared("two nodes", *(list(steps) for steps in zip(*rounds, strict=True)))

    def longest(self) -> Iterator[Line]:
        layout: Options = {"chunk_tokens": self.options.chunk_tokens, "threads": self.options.cores}
        layout |= {"recompute": "full", "offload_activations": "disk", "offload_dir": self.folder}
        layout |= {"host_memory": LONGEST_BUDGET}
        short, long = (self.step(FEW_LAYERS, length, layout) for length in (LONGEST // 10, LONGEST))
        growth = long.peak_bytes / short.peak_bytes
        budget = long.resources["plan"]["budgets"]["host"]
        yield {
            "case": f"{LONGEST} tokens",
            "seconds": round(long.seconds, 1),
            "peak_bytes": [short.peak_bytes, long.peak_bytes],
            "activation_bytes": [short.activation_bytes(), long.activation_bytes()],
            "disk_bytes": long.resources["arenas"]["disk"]["total"],
            "budget": budget,
            "growth": round(growth, 2),
            "met": growth <= MOST_GROWTH and long.peak_bytes <= budget,
        }

    def plans(self) -> Iterator[Line]:
        for gpus, (length, host_memory) in PLANNED.items():
            node: Options = {"device": "cuda", "ranks": gpus, "device_memory": "77G", "threads": 12}
            node |= {"host_memory": host_memory, "disk_space": "400G"}
            recipe = {"model": HERE / "8b", "seq_len": length, "global_batch": 1}
            words = arguments(recipe | node | {"chunk_tokens": 16_384})
            [plan], _ = execute([PROGRAM, "plan", "--json", *words])
            yield {
                "case": f"planned, not run: Llama-3-8B on {gpus} H100",
                "tokens": length,
                "alst_reports": ALST[gpus],
                "layout": plan["layout"],
                "activation_bytes": {
                    tier: of.get("activations", 0) for tier, of in plan["arenas"].items()
                },
                "needs": plan["needs"],
                "predicted_seconds": round(plan["step"]["seconds"]),
                "met": plan["fits"],
            }


def seconds_of(steps: list[Step]) -> list[float]:
    return [step.seconds for step in steps]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=30, help="of SmolLM2-135M's shape (30)")
    parser.add_argument("--length", type=int, default=8192, help="of its row (8192)")
    parser.add_argument("--chunk-tokens", type=int, default=1024, help="(1024)")
    parser.add_argument("--recompute", default="none", help="for that row (none)")
    options = parse_parts(parser, ["plans", "split", "longest"], rounds=3, named_only=["nodes"])
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        benchmark = LongRows(options, Path(folder))
        return print_verdicts(line for name in options.parts for line in getattr(benchmark, name)())


if __name__ == "__main__":
    sys.exit(main())
