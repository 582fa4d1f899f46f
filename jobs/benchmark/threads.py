"""Trains on one thread and on all --cores, idle and beside one busy process on the same cores.

No OpenMP variable is set. The exit code is 1 if, beside the busy process, several threads are
slower than one in the median round, or if any digests differ.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from runs import PROGRAM, Line, parse_parts, print_verdicts
from trainer import Run, Trainer
from versus.launch import Options

TARGET = 1
# It also ends by itself if this process is killed.
SPIN = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"


@dataclass(frozen=True)
class Work:
    width: int
    vocabulary: int
    row_length: int
    steps: int

    def config(self) -> Options:
        widths = {"hidden_size": self.width, "intermediate_size": self.width * 8 // 3}
        heads = {"num_attention_heads": self.width // 64}
        return widths | heads | {"num_hidden_layers": 4, "vocab_size": self.vocabulary}


# The small one's kernels are far shorter than a time slice, and the medium one's about as long.
WORKS = {"small": Work(192, 1024, 32, steps=160), "medium": Work(576, 8192, 256, steps=5)}


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", SPIN]) as process:
        try:
            yield
        finally:
            process.kill()


def compare(pairs: list[tuple[Run, Run]]) -> Line:
    """Each pair is one round: one thread, and then several."""
    speeds = [(one.tokens_per_second(), several.tokens_per_second()) for one, several in pairs]
    ratios = [several / one for one, several in speeds]
    return {
        "tokens_per_second_on_one": round(statistics.median(one for one, _ in speeds), 1),
        "on_several": round(statistics.median(several for _, several in speeds), 1),
        "ratio": round(statistics.median(ratios), 3),
        "ratio_range": [round(min(ratios), 3), round(max(ratios), 3)],
        "digests_agree": len({run.digests() for pair in pairs for run in pair}) == 1,
    }


def measure(trainer: Trainer, name: str, rounds: int) -> Iterator[Line]:
    work = WORKS[name]
    model = trainer.llama(work.config())

    def train(threads: int) -> Run:
        return trainer.train(model, 2, work.row_length, work.steps, threads=threads)

    for machine, neighbour in (("idle", nullcontext), ("busy", busy_process)):
        with neighbour():
            line = compare([(train(1), train(trainer.cores)) for _ in range(rounds)])
        target = TARGET if machine == "busy" else None
        met = line["digests_agree"] and (target is None or line["ratio"] >= target)
        yield {"model": name, "machine": machine} | line | {"target": target, "met": met}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=PROGRAM, help="a lockstep, in place of building one")
    options = parse_parts(parser, list(WORKS), rounds=5)
    if options.cores < 2:
        parser.error("expected at least 2 cores")
    for name in [name for name in os.environ if name.startswith(("OMP_", "GOMP_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        trainer = Trainer(options.program, Path(folder), options.cores)
        return print_verdicts(
            line for name in options.parts for line in measure(trainer, name, options.rounds)
        )


if __name__ == "__main__":
    sys.exit(main())
