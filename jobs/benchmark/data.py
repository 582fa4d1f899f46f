"""Measures `prepare` at ten times the data, the CPU time of a start on text on 1 and 8 ranks, and
starts and resumes on huge token files. The exit code is 1 if a target is missed.
"""

import argparse
import json
import os
import random
import re
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from bandwidth import drop_from_cache
from runs import HERE, PROGRAM, execute

MODEL = HERE.parents[1] / "tests/fixtures/tied"
TIME_RATIO_TARGET = 11
HEAP_RATIO_TARGET = 1.01  # No more, except that the largest of more chunks is a little larger.
START_SECONDS_TARGET = 2
MANY_RANKS = 8
CPU_RATIO_TARGET = 1.5  # Of what the data adds to a start, on many ranks and on one.


def timed(*arguments: object) -> tuple[float, int]:
    """Returns the seconds and the peak resident bytes of one command."""
    # Linux reports at least the starter's peak for a program, and Python's is as high as these.
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        execute(["time", "--format=%M", f"--output={peak.name}", PROGRAM, *map(str, arguments)])
        return time.perf_counter() - start, int(peak.read()) * 1024


def heap_peak(*arguments: object) -> int:
    """By glibc's count. It is the same in equal runs, where resident memory varies by 5%."""
    counting = os.environ | {"LD_PRELOAD": "libmemusage.so", "MEMUSAGE_NO_TIMER": "1"}
    command = [PROGRAM, *map(str, arguments)]
    messages = subprocess.run(command, env=counting, capture_output=True, check=True).stderr
    return max(map(int, re.findall(rb"heap peak: (\d+)", messages)))


def cpu_seconds(ranks: int, *arguments: object) -> float:
    """In user and system mode, of the launcher and all ranks."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    execute(["mpirun", "-n", str(ranks), PROGRAM, *map(str, arguments)])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_text(path: Path, size: int, kind: str) -> Path:
    generator = random.Random(0)
    letters = "etaoinshrdlucmfw"
    words = ["".join(generator.choices(letters, k=generator.randint(2, 9))) for _ in range(30_000)]

    def text(count: int) -> str:
        return " ".join(generator.choices(words, k=count))

    def record() -> dict[str, object]:
        if kind == "exchanges":
            return {"prompt": text(40), "response": text(60)}
        roles = ["system", *["user", "assistant"] * generator.randint(1, 4)]
        return {"messages": [{"role": role, "content": text(30)} for role in roles]}

    with path.open("w") as file:
        while file.tell() < size:
            file.write(json.dumps(record()) + "\n")
    return path


def write_small_model(folder: Path, tokenizer: Path) -> Path:
    """Has no weights, and so little to compute that a start is mostly its data."""
    shutil.copytree(
        tokenizer, folder, ignore=shutil.ignore_patterns(".*", "*.safetensors*", "*.bin")
    )
    vocabulary = json.loads((tokenizer / "config.json").read_text())["vocab_size"]
    config = json.loads((MODEL / "config.json").read_text()) | {"vocab_size": vocabulary}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_tokens(path: Path, size: int) -> int:
    block = np.random.default_rng(0).integers(4, 397, 1 << 20, dtype=np.uint16).tobytes()
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(block)
        return file.tell() // 2


def write_megatron_index(path: Path, tokens: int, mean_length: int) -> None:
    cuts = np.random.default_rng(1).integers(1, tokens, tokens // mean_length)
    bounds = np.unique(np.concatenate([[0, tokens], cuts]))
    count = len(bounds) - 1
    with path.open("wb") as file:
        file.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1))
        np.diff(bounds).astype(np.int32).tofile(file)
        (2 * bounds[:-1]).tofile(file)
        np.arange(count + 1).tofile(file)


def measure_prepare(folder: Path, model: Path, kind: str, size: int, repeats: int) -> bool:
    texts = [write_text(folder / f"{times}.jsonl", size * times, kind) for times in (1, 10)]
    command = ["prepare", "--model", model, "--out", folder / "prepared.h5", "--data"]
    rounds = [[timed(*command, text) for text in texts] for _ in range(repeats)]
    seconds, resident = np.median(rounds, axis=0).T
    heap = np.array([heap_peak(*command, text) for text in texts])
    figures = {"seconds": seconds, "resident_mib": resident / 2**20, "heap_mib": heap / 2**20}
    line = {name: pair.round(2).tolist() for name, pair in figures.items()}
    print(json.dumps({"prepare": kind, "bytes": [size, 10 * size], **line}), flush=True)
    return bool(
        seconds[1] <= TIME_RATIO_TARGET * seconds[0] and heap[1] <= HEAP_RATIO_TARGET * heap[0]
    )


def measure_sharing(folder: Path, tokenizer: Path, text: Path, repeats: int) -> bool:
    """Each start takes one small step. One on a few records shows what MPI and the model cost."""
    model = write_small_model(folder / "model", tokenizer)
    little = write_text(folder / "little.jsonl", 10_000, "chats")
    command = ["train", "--model", model, "--init=random", "--threads=1", "--seq-len=512"]
    command += ["--global-batch=1", "--steps=1", "--out", folder / "run", "--data"]

    def start(ranks: int, data: Path) -> float:
        seconds = cpu_seconds(ranks, *command, data)
        shutil.rmtree(folder / "run")
        return seconds

    layouts = (1, MANY_RANKS)
    rounds = [
        [[start(n, data) for n in layouts] for data in (text, little)] for _ in range(repeats)
    ]
    whole, fixed = np.median(rounds, axis=0)
    figures = {"cpu_seconds": whole, "with_little_data": fixed, "for_the_data": whole - fixed}
    line = {name: pair.round(2).tolist() for name, pair in figures.items()}
    print(json.dumps({"start_ranks": layouts, "bytes": text.stat().st_size, **line}), flush=True)
    return bool(whole[1] - fixed[1] <= CPU_RATIO_TARGET * (whole[0] - fixed[0]))


def measure_start(folder: Path, name: str, data: Path, *options: str) -> bool:
    """Each figure is a whole command: start, one step and a checkpoint, from a cold cache."""
    command = ["train", "--model", MODEL, "--data", data, "--seq-len=1024", *options]
    command += ["--global-batch=1", "--steps=9"]
    figures = {}
    for step, phase in enumerate(("start_seconds", "resume_seconds"), 1):
        drop_from_cache(folder)
        seconds, _ = timed(*command, "--out", folder / "run", "--stop-after", step)
        figures[phase] = round(seconds, 2)
    shutil.rmtree(folder / "run")
    print(json.dumps({"token_file": name, "bytes": data.stat().st_size, **figures}), flush=True)
    return max(figures.values()) < START_SECONDS_TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", type=Path, default=MODEL, help="whose tokenizer text goes through"
    )
    parser.add_argument("--text-mb", type=float, default=20, help="the smaller text")
    parser.add_argument("--token-gb", type=float, default=10)
    parser.add_argument("--repeats", type=int, default=3, help="for text; the median counts")
    parser.add_argument("--scratch", type=Path, help="on a disk with room for the token file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        folder = Path(name)
        met = [
            measure_prepare(
                folder, options.model, kind, int(options.text_mb * 1e6), options.repeats
            )
            for kind in ("exchanges", "chats")
        ]
        met.append(measure_sharing(folder, options.model, folder / "10.jsonl", options.repeats))
        data = folder / "tokens.bin"
        tokens = write_tokens(data, int(options.token_gb * 1e9))
        met.append(measure_start(folder, "bare", data))
        write_megatron_index(folder / "tokens.idx", tokens, 1024)
        met.append(measure_start(folder, "Megatron", data))
        met.append(measure_start(folder, "Megatron, packed", data, "--pack=true"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
