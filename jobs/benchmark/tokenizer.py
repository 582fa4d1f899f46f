"""Times tokenising beside Hugging Face tokenizers, in turns and on the same threads, for byte-level
BPE, metaspace BPE and WordPiece. The exit code is 1 if a target is missed.

Only the call that tokenises is timed, and the peer is spared its offsets. It downloads the
tokenizers of GPT-2 and BERT, and trains one in the shape of Llama 2's.
"""

import argparse
import json
import os
import shutil
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from statistics import median

from huggingface_hub import hf_hub_download
from runs import Line, use_cores
from text_encoder import TextEncoder
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

LONG_WORD_TARGET = 20  # Ten times the letters; quadratic work would take 100 times as long.


def read_texts(paths: list[Path], megabytes: float) -> list[str]:
    """Pieces of about a thousand characters, cut at line ends."""
    texts = [""]
    size = 0
    for path in paths:
        for line in path.read_text(encoding="utf-8-sig").splitlines(keepends=True):
            if size > megabytes * 1e6:
                return texts
            if len(texts[-1]) > 1000:
                texts.append("")
            texts[-1] += line
            size += len(line.encode())
    return texts


def train_metaspace(texts: list[str], path: Path) -> None:
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=32000, special_tokens=byte_tokens, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    # Llama 2's vocabulary was trained on words, but is applied to a text as a whole.
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")]
    )
    description = json.loads(tokenizer.to_str()) | {"pre_tokenizer": None, "added_tokens": []}
    path.write_text(json.dumps(description))


def time_peer(peer: Tokenizer, texts: list[str]) -> Line:
    start, cpu_start = time.perf_counter(), time.process_time()
    rows = peer.encode_batch_fast(texts)
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
    return times | {"sum_of_ids": sum(sum(row.ids) for row in rows)}


def measure(folder: Path, texts: list[str], threads: int, rounds: int) -> Line:
    encoder = TextEncoder(folder, parses_special=True)
    peer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    pairs = [
        (encoder.ask("time", [[texts, threads]])[0], time_peer(peer, texts)) for _ in range(rounds)
    ]
    if any(ours["sum_of_ids"] != theirs["sum_of_ids"] for ours, theirs in pairs):
        sys.exit("The two gave different tokens")
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    result: Line = {"megabytes": round(megabytes, 1)}
    for clock in ("seconds", "cpu_seconds"):
        result[f"mb_per_{clock[:-1]}"] = {
            name: round(megabytes / median(pair[side][clock] for pair in pairs), 1)
            for side, name in enumerate(["lockstep", "tokenizers"])
        }
        ratios = sorted(round(theirs[clock] / ours[clock], 2) for ours, theirs in pairs)
        result[f"speedup_in_{clock}"] = [ratios[0], median(ratios), ratios[-1]]

    letters = "".join(filter(str.isalpha, "".join(texts).encode("ascii", "ignore").decode()))
    word = (letters * (1 + 10**6 // len(letters)))[: 10**6]
    short, long = (
        min(run["cpu_seconds"] for run in encoder.ask("time", [[[text], 1]] * rounds))
        for text in (word[: 10**5], word)
    )
    return result | {"million_letters_seconds": round(long, 3), "growth": round(long / short, 1)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="*", help="files (Python's standard library)")
    parser.add_argument("--megabytes", type=float, default=8, help="the most text to take")
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    use_cores(options.cores)
    os.environ |= {"RAYON_NUM_THREADS": str(options.cores), "TOKENIZERS_PARALLELISM": "true"}
    paths = options.text or sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = read_texts(paths, options.megabytes)

    is_met = True
    for kind, model in {
        "byte-level": "openai-community/gpt2",
        "metaspace": None,
        "wordpiece": "google-bert/bert-base-uncased",
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            if model is None:
                train_metaspace(texts, Path(folder, "tokenizer.json"))
            else:
                shutil.copy(hf_hub_download(model, "tokenizer.json"), folder)
            result = measure(Path(folder), texts, options.cores, options.rounds)
        print(json.dumps({"kind": kind, "threads": options.cores} | result), flush=True)
        speedup = min(result["speedup_in_seconds"][1], result["speedup_in_cpu_seconds"][1])
        is_met = is_met and speedup >= 1 and result["growth"] <= LONG_WORD_TARGET
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
