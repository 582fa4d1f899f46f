"""The works of the benchmark, and who does each with which settings.

The first contender of a work is the one whose results the others must have. Lockstep keeps its
default layout, and its micro-batch is the fastest that takes no more memory than the peer.
"""

from collections.abc import Callable
from dataclasses import replace

from versus import post_training
from versus.bench import Bench, once
from versus.launch import Contender

Contenders = dict[str, Contender]
ROWS = 4
ROW_LENGTH = 512


def untuned(peer: Contender) -> Contender:
    """With MKL, the system's allocator and the least memory, to show what tuning brings."""
    options = {name: value for name, value in peer.options.items() if name != "library"}
    return once(replace(peer, options=options | {"micro_batch": 1}, environment={}))


def fine_tune(bench: Bench) -> Contenders:
    recipe = bench.random_training(bench.inputs.decoder, ROWS, ROW_LENGTH, bench.options.steps)
    ours = bench.lockstep(recipe, micro_batch=bench.options.micro_batch)
    eager = bench.peer(recipe, micro_batch=bench.peer_settings["micro_batch"])
    # One micro-batch to a rank is the least that a sharded run can gather and reduce.
    sharded = once(bench.peer(recipe, 2, micro_batch=ROWS // 2))
    return {
        "lockstep": ours,
        "eager": eager,
        "lockstep-zero3": bench.lockstep(recipe, 2, micro_batch=ROWS // 2, zero=3),
        "compiled": eager.given(compile=True),
        "eager-untuned": untuned(eager),
        "lockstep-bf16": replace(ours.given(precision="bf16"), tolerance=2e-3),
        "fsdp2": sharded.given(engine="fsdp2"),
        "deepspeed": sharded.given(engine="deepspeed"),
    }


def lora(bench: Bench) -> Contenders:
    recipe = bench.random_training(bench.inputs.decoder, ROWS, ROW_LENGTH, bench.options.steps)
    recipe["adapter"] = bench.inputs.adapter
    peft = bench.peer(recipe, micro_batch=bench.peer_settings["micro_batch"])
    return {
        "lockstep": bench.lockstep(recipe, micro_batch=bench.options.micro_batch),
        "peft": peft,
        "peft-untuned": untuned(peft),
    }


def gsm8k(bench: Bench) -> Contenders:
    rows, steps = 8, bench.options.steps  # The batch of transformers' Trainer.
    data = bench.inputs.gsm8k(rows * steps)
    recipe = bench.training(bench.inputs.chat_model, data, rows, steps)
    # Trained weights have small losses, so the same rounding is a larger share of them.
    padded = replace(bench.peer(recipe, micro_batch=rows), tolerance=1e-3)
    return {
        "lockstep": bench.lockstep(recipe, micro_batch=rows),
        "padded": padded,
        # On a CPU it computes attention between examples and then masks it, so packs are short.
        "packed": once(padded.given(micro_batch=rows // 2, pack=True)),
    }


def long_rows(bench: Bench) -> Contenders:
    """A step takes as long as several of the other works, so there are fewer."""
    length = 4096
    recipe = bench.random_training(bench.inputs.decoder, 1, length, max(3, bench.options.steps - 1))
    return {
        "lockstep": once(bench.lockstep(recipe, micro_batch=1, seq_len=length)),
        "eager": once(bench.peer(recipe, micro_batch=1)),
    }


def bert(bench: Bench) -> Contenders:
    """Each side draws its own dropout masks, so only runs without dropout can be compared."""
    rows, steps = 16, bench.options.steps + 1
    data = bench.inputs.mrpc(rows * steps, 128)
    recipe = bench.training(bench.inputs.classifier, data, rows, steps)
    recipe |= {"task": "classify", "micro_batch": rows, "lr": 2e-5}
    ours = bench.lockstep(recipe, micro_batch=rows // 2)
    theirs = replace(bench.peer(recipe), tolerance=1e-3)
    return {
        "lockstep": replace(ours, tolerance=None),
        "eager": replace(theirs, tolerance=None),
        "lockstep-no-dropout": once(ours.given(dropout=False, steps=2)),
        "eager-no-dropout": once(theirs.given(dropout=False, steps=2)),
    }


def generation(bench: Bench) -> Contenders:
    """Its products have few rows, so the library that trains faster may not be the faster here."""
    batch = 8
    options = {
        "model": bench.inputs.chat_model,
        "data": bench.inputs.prompts(2 * batch * (bench.options.steps - 1)),
        "generate_batch": batch,
        "max_new_tokens": bench.inputs.length(64),
        "device": bench.options.device,
    }
    ours = Contender((str(bench.options.program), "generate"), options)
    theirs = replace(bench.peer(options, script="generate_peer.py"), tolerance=0)
    peers = {"transformers": theirs}
    if bench.options.device == "cpu":
        peers["transformers"] = theirs.given(library="mkl")
        peers["transformers-onednn"] = theirs.given(library="onednn")
    return {"lockstep": ours.given(precision="fp32")} | peers


def of_family(bench: Bench, name: str, micro_batch: int) -> Contenders:
    """The peers' best micro-batch depends on the model, so the whole step is tried as one too."""
    recipe = bench.random_training(
        bench.inputs.of_family(name), ROWS, ROW_LENGTH, bench.options.steps
    )
    eager = bench.peer(recipe, micro_batch=ROWS // 2)
    return {
        "lockstep": bench.lockstep(recipe, micro_batch=micro_batch),
        "eager": eager,
        "eager-whole-step": eager.given(micro_batch=ROWS),
        "compiled": eager.given(compile=True),
    }


def mixture(bench: Bench) -> Contenders:
    """An expert sees few of a micro-batch's tokens, so everyone gets the largest."""
    usual = of_family(bench, "mixture", ROWS)
    eager = usual["eager-whole-step"]
    return {
        "lockstep": usual["lockstep"],
        "eager": eager.given(experts="eager"),
        "grouped": eager.given(experts="grouped_mm"),
        "compiled": eager.given(experts="grouped_mm", compile=True),
    }


def two_nodes(bench: Bench) -> Contenders:
    """Each rank accumulates 16 short rows. The one step is long enough to need no warm-up."""
    recipe = bench.random_training(bench.inputs.decoder, 2 * 16, 128, steps=1) | {"micro_batch": 1}
    ours, fsdp = bench.lockstep(recipe, 2, zero=3), bench.peer(recipe, 2, engine="fsdp2")
    return {
        "lockstep-unthrottled": ours,
        "fsdp2-unthrottled": fsdp,
        "lockstep": ours,
        "lockstep-recomputing": ours.given(recompute="full"),
        "fsdp2": fsdp,
        "fsdp2-deferred": fsdp.given(engine="fsdp2-deferred"),
    }


WORKS: dict[str, Callable[[Bench], Contenders]] = {
    "fine-tune": fine_tune,
    "lora": lora,
    "gsm8k": gsm8k,
    "long": long_rows,
    "bert": bert,
    "generation": generation,
    "mixture": mixture,
    "deltanet": lambda bench: of_family(bench, "deltanet", bench.options.micro_batch),
    "gemma3": lambda bench: of_family(bench, "gemma3", bench.options.micro_batch),
    "dpo": post_training.dpo,
    "distill": post_training.distill,
    "grpo": post_training.grpo,
    "nodes": two_nodes,
}
