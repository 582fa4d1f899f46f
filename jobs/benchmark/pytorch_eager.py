"""The benchmark's peer: transformers in eager PyTorch, with SDPA attention and fused AdamW.

It takes the same options as `lockstep train`, and prints the same `loss` and `seconds`.
"""

import argparse
import json
import time
from pathlib import Path

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("--model", "--data"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--global-batch", "--micro-batch", "--threads"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    model = transformers.LlamaForCausalLM.from_pretrained(
        options.model, dtype=torch.float32, attn_implementation="sdpa"
    ).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.lr, weight_decay=0, fused=True)
    lines = options.data.read_text().splitlines()
    rows = torch.tensor([json.loads(line)["input_ids"] for line in lines])

    for batch in torch.split(rows, options.global_batch):
        start = time.perf_counter()
        total = 0.0
        for ids in torch.split(batch, options.micro_batch):
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss * len(ids) / len(batch)
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"loss": total, "seconds": time.perf_counter() - start}), flush=True)


if __name__ == "__main__":
    main()
