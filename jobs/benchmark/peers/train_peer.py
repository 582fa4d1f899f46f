"""The peers that train: transformers with SDPA attention and fused AdamW, in fp32.

It takes the options of `lockstep train` where there are such, with rows of token ids as its data,
and prints the same lines. Several ranks are started as for torch.distributed.
"""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from batches import Row, collate, count_targets, groups
from engines import ENGINES
from safetensors.torch import save_file


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--data"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--global-batch", "--micro-batch", "--steps", "--threads"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--adapter", type=Path, help="a PEFT adapter to train")
    parser.add_argument("--task", choices=["classify"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--engine", choices=ENGINES, default="plain")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="for fsdp2")
    parser.add_argument("--out", type=Path, help="with fsdp2, it gets the trained model")
    parser.add_argument("--experts", help="transformers' experts_implementation")
    parser.add_argument("--library", choices=["mkl", "onednn"], default="mkl", help="on a CPU")
    for name, default in (("--dropout", True), ("--compile", False), ("--pack", False)):
        parser.add_argument(name, type=json.loads, default=default, metavar="BOOL")
    options = parser.parse_args()
    if options.library == "onednn" and (options.device, options.precision) != ("cpu", "fp32"):
        parser.error("--library onednn needs --device cpu and --precision fp32")
    return options


def use_onednn() -> None:
    import onednn
    import onednn_experts
    from transformers.integrations import moe

    torch.nn.functional.linear = onednn.linear  # type: ignore[assignment]
    moe._grouped_mm = onednn_experts.grouped_product


def load(options: argparse.Namespace) -> torch.nn.Module:
    kind = transformers.AutoModelForCausalLM
    if options.task == "classify":
        kind = transformers.AutoModelForSequenceClassification
    model: Any = kind.from_pretrained(
        options.model,
        dtype=torch.float32,
        attn_implementation="sdpa",
        experts_implementation=options.experts,
    )
    model.config.use_cache = False
    if options.compile:
        # All blocks share one compilation, which takes a fraction of the whole model's.
        for part in (*model.model.layers, model.model.norm):
            part.compile(dynamic=False)
        model.loss_function = torch.compile(model.loss_function, dynamic=False)
    if options.adapter:
        import peft

        model = peft.PeftModel.from_pretrained(model, options.adapter, is_trainable=True)
    ready: torch.nn.Module = model.to(options.device).train(options.dropout)
    return ready


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if options.device == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
    engine = ENGINES[options.engine](load(options), options)
    if options.library == "onednn":
        use_onednn()  # Only now, since DeepSpeed puts in a linear function of its own.
    rows: list[Row] = [json.loads(line) for line in options.data.read_text().splitlines()]

    for batch in groups(rows, options.global_batch)[: options.steps]:
        engine.sum_over_ranks(torch.zeros(1, device=options.device))  # All start together.
        start, thread_start = time.perf_counter(), time.thread_time()
        total = torch.zeros(1, device=options.device)
        own = groups(batch, options.micro_batch)[rank::ranks]
        for part in own:
            inputs = collate(part, options.pack, options.device)
            share = count_targets(part) / count_targets(batch)
            total += engine.accumulate(inputs, share, is_last=part is own[-1])
        norm = engine.update()
        line: dict[str, Any] = {"loss": engine.sum_over_ranks(total), "grad_norm": norm}
        line["tokens"] = sum(len(row["input_ids"]) for row in batch)
        line["seconds"] = time.perf_counter() - start
        # The backward pass runs in this thread on a CPU, and collectives in others.
        line["time"] = {"compute": time.thread_time() - thread_start}
        if options.device == "cuda":
            line["memory"] = {"device": torch.cuda.max_memory_allocated()}
        if rank == 0:
            print(json.dumps(line), flush=True)
    if options.out:
        weights = {name: value.full_tensor() for name, value in engine.model.state_dict().items()}
        if rank == 0:
            engine.model.config.save_pretrained(options.out / "model")
            save_file(weights, options.out / "model/model.safetensors")
    engine.close()
    if ranks > 1:
        os._exit(0)  # gloo's threads can abort a process whose interpreter is shutting down.


if __name__ == "__main__":
    main()
