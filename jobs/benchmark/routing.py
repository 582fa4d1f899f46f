"""Trains a small mixture on one rank and on three, with Lockstep and with FSDP2, and counts the
held-out tokens that the two results send to different experts.

All runs start from the same weights and get the same micro-batches. A token is a byte of --text.
The exit code is 1 if Lockstep's two models differ in any route.
"""

import argparse
import json
import sys
import tempfile
from itertools import product
from pathlib import Path

import torch
import transformers
from runs import HERE, PROGRAM, Line, execute
from versus.launch import Options, arguments, free_port

CONFIG = {"model_type": "olmoe", "vocab_size": 256, "hidden_size": 128, "intermediate_size": 64}
CONFIG |= {"num_hidden_layers": 4, "num_attention_heads": 4, "num_experts": 64}
CONFIG |= {"num_experts_per_tok": 8, "eos_token_id": 0}
STEPS, GLOBAL_BATCH, ROW_LENGTH, HELD_OUT_ROWS = 50, 6, 128, 64


def train(trainer: str, ranks: int, recipe: Options) -> None:
    if trainer == "lockstep":
        own = {"zero": 3, "shuffle": False, "export_dtype": "fp32", "save_every": "never"}
        execute(["mpirun", "-n", str(ranks), PROGRAM, "train", *arguments(recipe | own)])
        return
    place = {"nproc_per_node": ranks, "master_addr": "127.0.0.1", "master_port": free_port()}
    launcher = [sys.executable, "-m", "torch.distributed.run", *arguments(place)]
    execute([*launcher, str(HERE / "peers/train_peer.py"), "--engine=fsdp2", *arguments(recipe)])


@torch.no_grad()
def routes(folder: Path, rows: torch.Tensor) -> tuple[torch.Tensor, float]:
    """By block and token, the sorted experts; and the loss."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    logits = torch.stack(model(rows, output_router_logits=True).router_logits)
    chosen = logits.topk(model.config.num_experts_per_tok).indices.sort().values
    return chosen, float(model(rows, labels=rows).loss)


def measure(text: bytes, folder: Path) -> list[Line]:
    rows = torch.tensor(list(text)).view(-1, ROW_LENGTH)
    held_out, trained = rows[:HELD_OUT_ROWS], rows[HELD_OUT_ROWS:].tolist()
    data = folder / "rows.jsonl"
    data.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in trained))
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**CONFIG)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "start")
    recipe = {"model": folder / "start", "data": data, "steps": STEPS, "lr": 1e-3, "threads": 1}
    recipe |= {"global_batch": GLOBAL_BATCH, "micro_batch": 1}

    lines = []
    for precision, trainer in product(("fp32", "bf16"), ("lockstep", "fsdp2")):
        results = []
        for ranks in (1, 3):
            out = folder / f"{trainer}-{precision}-{ranks}"
            train(trainer, ranks, recipe | {"precision": precision, "out": out})
            results.append(routes(out / "model", held_out))
        (one, first_loss), (three, second_loss) = results
        differs = (one != three).any(-1)
        line: Line = {
            "trainer": trainer,
            "precision": precision,
            "losses": [first_loss, second_loss],
        }
        line["share_of_tokens"] = float(differs.any(0).float().mean())
        line["by_block"] = differs.float().mean(1).tolist()
        print(json.dumps(line), flush=True)
        lines.append(line)
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, required=True, help="such as GSM8K's train.jsonl")
    needed = (HELD_OUT_ROWS + STEPS * GLOBAL_BATCH) * ROW_LENGTH
    text = parser.parse_args().text.read_bytes()[:needed]
    if len(text) < needed:
        parser.error(f"--text: expected at least {needed} bytes, found {len(text)}")
    with tempfile.TemporaryDirectory() as folder:
        lines = measure(text, Path(folder))
    return int(any(line["share_of_tokens"] > 0 for line in lines if line["trainer"] == "lockstep"))


if __name__ == "__main__":
    sys.exit(main())
