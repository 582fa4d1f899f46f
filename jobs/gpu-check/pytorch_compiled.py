"""The GPU benchmark's peer: transformers under torch.compile, with SDPA and fused AdamW.

Like Lockstep it keeps fp32 weights and multiplies in bf16. It takes the options of
`lockstep train`, starts from random weights, and prints the same `loss`, `tokens` and `seconds`.
"""

import argparse
import json
import time
from pathlib import Path

import torch
import transformers


def head_loss(hidden: torch.Tensor, weight: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    logits = torch.nn.functional.linear(hidden[:, :-1], weight).float()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("--model", "--data"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--micro-batch", "--steps"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--device", required=True)
    options = parser.parse_args()

    config = transformers.Qwen2Config.from_pretrained(options.model, attn_implementation="sdpa")
    lines = options.data.read_text().splitlines()
    with torch.device(options.device):
        model = transformers.Qwen2ForCausalLM(config).train()
        rows = torch.tensor([json.loads(line)["input_ids"] for line in lines])
    # All blocks share one compilation, which takes a fraction of the whole model's.
    for part in (*model.model.layers, model.model.norm):
        part.compile(dynamic=False)
    compiled_loss = torch.compile(head_loss, dynamic=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.lr, weight_decay=0, fused=True)

    for _ in range(options.steps):
        start = time.perf_counter()
        total = torch.zeros((), device=options.device)
        for ids in torch.split(rows, options.micro_batch):
            with torch.autocast(options.device, dtype=torch.bfloat16):
                hidden = model.model(input_ids=ids, use_cache=False).last_hidden_state
                loss = compiled_loss(hidden, model.lm_head.weight, ids) * len(ids) / len(rows)
            torch.autograd.backward(loss)
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        mean = total.item()  # It also waits for the update.
        seconds = time.perf_counter() - start
        print(json.dumps({"loss": mean, "tokens": rows.numel(), "seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
