"""The checkpoint benchmark's peer: torch.distributed.checkpoint on the same model and AdamW state.

Usage: pytorch_checkpoint.py MODEL FOLDER THREADS ROUNDS STALLS. Prints a line of JSON a round.
"""

import json
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

import torch
import transformers
from bandwidth import drop_from_cache
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save, save


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main() -> None:
    folder = Path(sys.argv[2]) / "peer"
    threads, rounds, stalls = map(int, sys.argv[3:])
    torch.set_num_threads(threads)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig.from_pretrained(sys.argv[1]))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step(rows: int = 4, length: int = 512) -> None:
        ids = torch.randint(model.config.vocab_size, (rows, length))
        model(input_ids=ids, labels=ids, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    step() if stalls > 0 else step(1, 8)
    # By parameter, so that the tied embedding is written once, as Lockstep writes it.
    state = {
        name: {"weight": weight.detach(), **optimizer.state[weight]}
        for name, weight in model.named_parameters()
    }

    def writer() -> FileSystemWriter:
        return FileSystemWriter(folder, thread_count=threads, sync_files=True)

    for _ in range(rounds):
        line = {"write": seconds_of(lambda: save(state, storage_writer=writer(), no_dist=True))}
        drop_from_cache(folder)
        line["resume"] = seconds_of(lambda: load(state, checkpoint_id=folder, no_dist=True))
        shutil.rmtree(folder)
        print(json.dumps(line), flush=True)

    for _ in range(stalls):
        plain = seconds_of(step)
        start = time.perf_counter()
        saved = async_save(state, storage_writer=writer(), no_dist=True)
        blocked = time.perf_counter() - start
        step()
        saving = time.perf_counter() - start
        assert isinstance(saved, Future)
        saved.result()
        shutil.rmtree(folder)
        print(json.dumps({"plain": plain, "saving": saving, "blocked": blocked}), flush=True)


if __name__ == "__main__":
    main()
