"""Prints what `lockstep plan` projects for Llama 2's shapes on many GPUs, as Markdown tables.

Nothing here is measured. Options that are not listed go to `plan` as they are.
"""

import argparse
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from runs import HERE, PROGRAM, Line, execute

ROW_LENGTH = 4096
LEAST_CHUNK = 512
GPU_COUNTS = {
    "llama-2-7b": [8, 64, 128, 512, 1024, 2048, 4096],
    "llama-2-70b": [64, 256, 1024, 2048, 4096],
}
# 200 Gbit/s for each GPU, and about 100 Gbit/s for a node of eight.
LINK_RATES = [25, 1.5]
ASSUMED = {
    "--ranks-per-node": "8",
    "--threads": "12",
    "--device-memory": "77G",
    "--host-memory": "200G",
    "--compute-rate": "400",
    "--memory-rate": "2500",
    "--copy-rate": "25",
    "--local-link-rate": "300",
}
MOST_SHARE = 0.1
LEAST_TARGET_GRADIENT = 1000


def link_share(plan: Line) -> float:
    return float(plan["step"]["parts"]["link"] / plan["step"]["seconds"])


def limits_met(plan: Line, targets: int) -> list[str]:
    limits, step = plan["limits"], plan["step"]
    tests = {
        "chunk count": plan["ranks"] > limits["chunks"],
        "chunk size": step["parts"]["integer_sums"] > MOST_SHARE * step["seconds"],
        # The loss is a mean, so a term is one target's own gradient over the count of targets.
        "integer range": limits["term_limit"] * targets < LEAST_TARGET_GRADIENT,
        "wire": link_share(plan) > MOST_SHARE,
    }
    return [name for name, is_met in tests.items() if is_met]


def in_words(layout: Line) -> str:
    words = [f"ZeRO-{layout['zero']} over {layout['shard_size']:,}", f"wave {layout['wave']}"]
    words += [f"{layout['row_ranks']} row ranks"] if "row_ranks" in layout else []
    words += [] if layout["recompute"] == "none" else [f"{layout['recompute']} recomputation"]
    states = ("optimizer", "params", "activations")
    offloaded = [state for state in states if layout[f"offload_{state}"] != "none"]
    return ", ".join(words + ([f"{' and '.join(offloaded)} offloaded"] if offloaded else []))


@dataclass(frozen=True)
class Batch:
    rows: int
    length: int
    most_chunk: int = 0

    def chunk_for(self, gpus: int) -> int:
        """Where GPUs outnumber rows, the recipe has just enough chunks for them all."""
        enough = max(self.rows * self.length // gpus, LEAST_CHUNK) if gpus > self.rows else 0
        return min((tokens for tokens in (enough, self.most_chunk) if tokens), default=0)


def table(
    shape: str, batch: Batch, jobs: Iterable[tuple[float, int]], options: list[str]
) -> Iterator[str]:
    """Each job is a link's rate and a count of GPUs."""
    yield f"Projection for {shape}, {batch.rows:,} rows of {batch.length:,} tokens a step:\n"
    yield (
        "| Link, GB/s | GPUs | Chunk | Layout | Step, s | Tokens/s per GPU | Link's share "
        "| Limits met |"
    )
    yield "|---|---|---|---|---|---|---|---|"
    command = [PROGRAM, "plan", "--json", f"--model={HERE.parent / 'recipes/shapes' / shape}"]
    command += [f"--seq-len={batch.length}", f"--global-batch={batch.rows}", "--device=cuda"]
    for link, count in jobs:
        chunk = batch.chunk_for(count)
        job = [f"--ranks={count}", f"--link-rate={link}", f"--chunk-tokens={chunk}"]
        [plan], _ = execute([*command, *options, *job])
        step = plan["step"]
        met = ", ".join(limits_met(plan, batch.rows * (batch.length - 1)))
        yield (
            f"| {link:g} | {count:,} | {f'{chunk:,}' if chunk else ''} "
            f"| {in_words(plan['layout'])} | {step['seconds']:.2f} "
            f"| {step['tokens_per_second'] / count:,.0f} | {link_share(plan):.0%} | {met} |"
        )
    limits = plan["limits"]
    yield (
        f"\nA term must stay under {limits['term_limit']:.3g}. The largest job's checkpoint has "
        f"{limits['checkpoint_bytes'] / 1e9:,.0f} GB in {limits['checkpoint_files']:,} files and "
        f"up to {limits['checkpoint_pieces']:,} pieces.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--global-batch", type=int, default=1024, metavar="1024")
    parser.add_argument("--link-rate", type=float, nargs="+", default=LINK_RATES, metavar="GB/s")
    for name, value in ASSUMED.items():
        parser.add_argument(name, dest=name, default=value, metavar=value)
    given, further = parser.parse_known_args()
    options = [f"{name}={getattr(given, name)}" for name in ASSUMED] + further
    print(f"Projected, not measured, with {' '.join(options)}\n")
    usual, long = Batch(given.global_batch, ROW_LENGTH), Batch(256, 65_536, most_chunk=16_384)
    for shape, counts in GPU_COUNTS.items():
        for line in itertools.chain(
            table(shape, usual, itertools.product(given.link_rate, counts), options),
            table(shape, long, [(max(given.link_rate), n) for n in (256, 1024, 4096)], options),
        ):
            print(line, flush=True)


if __name__ == "__main__":
    main()
