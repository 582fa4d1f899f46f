"""Measures `prepare` at ten times the data, and starts and resumes on huge token files."""

import argparse
import json
import os
import random
import shutil
import struct
import tempfile
import time
from pathlib import Path

import numpy as np
from runs import HERE, PROGRAM, execute

MODEL = HERE.parents[1] / "tests/fixtures/tied"


def timed(*arguments: object) -> tuple[float, int]:
    """Returns the seconds and the peak resident bytes of one command."""
    start = time.perf_counter()
    _, peak = execute([PROGRAM, *map(str, arguments)])
    return time.perf_counter() - start, peak


def write_text(path: Path, size: int) -> Path:
    generator = random.Random(0)
    letters = "etaoinshrdlucmfw"
    words = ["".join(generator.choices(letters, k=generator.randint(2, 9))) for _ in range(30_000)]
    with path.open("w") as file:
        while file.tell() < size:
            prompt, response = (" ".join(generator.choices(words, k=count)) for count in (40, 60))
            file.write(json.dumps({"prompt": prompt, "response": response}) + "\n")
    return path


def write_tokens(path: Path, size: int) -> int:
    block = np.random.default_rng(0).integers(4, 397, 1 << 20, dtype=np.uint16).tobytes()
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(block)
        return file.tell() // 2


def write_megatron_index(path: Path, tokens: int, length: int) -> None:
    count = tokens // length
    with path.open("wb") as file:
        file.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1))
        np.full(count, length, np.int32).tofile(file)
        (np.arange(count) * 2 * length).tofile(file)
        np.arange(count + 1).tofile(file)


def forget(folder: Path) -> None:
    """Drops the folder's files from the page cache."""
    for path in folder.glob("tokens.*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure_prepare(folder: Path, model: Path, size: int, repeats: int) -> None:
    texts = [write_text(folder / f"{times}.jsonl", size * times) for times in (1, 10)]
    command = ["prepare", "--model", model, "--out", folder / "prepared.h5", "--data"]
    rounds = [[timed(*command, text) for text in texts] for _ in range(repeats)]
    seconds, peaks = np.min(rounds, axis=0).T
    figures = {"seconds": seconds.round(2).tolist(), "peak_mib": (peaks / 2**20).round(1).tolist()}
    ratios = {"time_ratio": seconds[1] / seconds[0], "memory_ratio": peaks[1] / peaks[0]}
    print(json.dumps({"prepare_bytes": [size, 10 * size], **figures, **ratios}), flush=True)


def measure_start(folder: Path, name: str, data: Path) -> None:
    """Each figure is a whole command: start, one step and a checkpoint, from a cold cache."""
    command = ["train", "--model", MODEL, "--data", data, "--seq-len=256", "--steps=9"]
    figures = {}
    for step, phase in enumerate(("start_seconds", "resume_seconds"), 1):
        forget(folder)
        seconds, _ = timed(*command, "--out", folder / "run", "--stop-after", step)
        figures[phase] = round(seconds, 2)
    shutil.rmtree(folder / "run")
    print(json.dumps({"token_file": name, "bytes": data.stat().st_size, **figures}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=MODEL, help="whose tokenizer prepare uses")
    parser.add_argument("--text-mb", type=float, default=20, help="the smaller text")
    parser.add_argument("--token-gb", type=float, default=10)
    parser.add_argument("--repeats", type=int, default=3, help="of prepare; the least counts")
    parser.add_argument("--scratch", type=Path, help="on a disk with room for the token file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        folder = Path(name)
        measure_prepare(folder, options.model, int(options.text_mb * 1e6), options.repeats)
        data = folder / "tokens.bin"
        tokens = write_tokens(data, int(options.token_gb * 1e9))
        measure_start(folder, "bare", data)
        write_megatron_index(folder / "tokens.idx", tokens, 1024)
        measure_start(folder, "Megatron", data)


if __name__ == "__main__":
    main()
