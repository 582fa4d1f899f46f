"""Compares a step's gradients in bf16 with PyTorch's in fp32, at the widths of real models.

Lockstep's error must be under twice that of PyTorch's own bf16, in each kind of tensor. The exit
code is 1 if it is not, and 77 without PyTorch, transformers and PEFT.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import cast

try:
    import peft
    import torch
    import transformers
except ImportError:
    print("it needs PyTorch, transformers and PEFT")
    sys.exit(77)

JOBS = Path(__file__).resolve().parents[1]
# The model's shape, its layers and the rank of its adapters.
CASES = [
    ("gpu-check/0.5b", 2, 0),
    ("gpu-check/1.5b", 2, 16),
    ("benchmark/gemma3", 2, 0),
    ("benchmark/deltanet", 4, 0),
]
VOCABULARY = 16_008
# With a vast epsilon, AdamW's first step moves each weight by lr / eps times its gradient.
RATE, EPSILON = 1e18, 1e12

Gradients = dict[str, torch.Tensor]


def saved_model(shape: str, layers: int, rank: int, folder: Path, device: str) -> torch.nn.Module:
    fields = json.loads((JOBS / shape / "config.json").read_text())
    fields |= {"num_hidden_layers": layers, "vocab_size": VOCABULARY}
    with torch.device(device):
        config = transformers.AutoConfig.for_model(**fields)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    # By default a DeltaNet forgets within a token, and its one slowest head has all the gradient.
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            torch.nn.init.uniform_(weight, -4, -3)
    model.save_pretrained(folder / "base")
    if rank > 0:
        adapters = peft.LoraConfig(r=rank, lora_alpha=24, target_modules="all-linear")
        model = peft.get_peft_model(model, adapters)
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=0.02)
        model.save_pretrained(folder / "adapter")
    return cast(torch.nn.Module, model)


def pytorch_gradients(model: torch.nn.Module, rows: list[list[int]], in_bf16: bool) -> Gradients:
    model.zero_grad()
    device = next(model.parameters()).device
    targets = sum(len(row) - 1 for row in rows)
    for row in rows:
        ids = torch.tensor([row], device=device)
        with torch.autocast(device.type, dtype=torch.bfloat16, enabled=in_bf16):
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        (loss * (len(row) - 1) / targets).backward()
    return {name: x.grad for name, x in model.named_parameters() if x.grad is not None}


def our_gradients(
    program: Path, model: torch.nn.Module, rows: list[list[int]], folder: Path
) -> Gradients:
    data, adapter, export = folder / "rows.jsonl", folder / "adapter", folder / "run/model"
    data.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))
    command = [str(program), "train", f"--model={folder}/base", f"--data={data}", "--steps=1"]
    command += [f"--global-batch={len(rows)}", f"--micro-batch={len(rows)}", "--seq-len=2048"]
    command += [f"--lr={RATE}", f"--eps={EPSILON}", "--clip-norm=0", "--precision=bf16"]
    command += ["--export-dtype=fp32", "--save-every=never", f"--out={folder}/run"]
    subprocess.run([*command, *([f"--adapter={adapter}"] if adapter.exists() else [])], check=True)
    load = transformers.AutoModelForCausalLM.from_pretrained
    trained = (
        peft.PeftModel.from_pretrained(load(folder / "base"), export)
        if adapter.exists()
        else load(export)
    )
    after = dict(trained.named_parameters())
    return {
        name: (before.detach() - after[name].detach().to(before.device)) * (EPSILON / RATE)
        for name, before in model.named_parameters()
        if before.requires_grad
    }


def errors_of(found: Gradients, wanted: Gradients) -> dict[str, float]:
    """Over all layers, since the error of a few numbers is mostly chance."""
    squares: dict[str, torch.Tensor] = {}
    for name, x in wanted.items():
        kind = re.sub(r".*\.layers\.\d+\.", "", name)
        squares[kind] = torch.stack([(found[name] - x).norm(), x.norm()]) ** 2 + squares.get(
            kind, 0
        )
    return {kind: float(error / size) ** 0.5 for kind, (error, size) in squares.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--peer", default="cuda", help="PyTorch's device")
    parser.add_argument("--lengths", type=int, nargs="+", default=[2048, 77, 1500, 1024, 1921])
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    generator = random.Random(0)
    rows = [generator.choices(range(VOCABULARY), k=length) for length in options.lengths]

    passed = True
    for shape, layers, rank in CASES:
        with tempfile.TemporaryDirectory() as folder:
            model = saved_model(shape, layers, rank, Path(folder), options.peer)
            wanted = pytorch_gradients(model, rows, in_bf16=False)
            theirs = errors_of(pytorch_gradients(model, rows, in_bf16=True), wanted)
            ours = errors_of(our_gradients(options.program, model, rows, Path(folder)), wanted)
        worst = max(ours, key=lambda name: ours[name] / theirs[name])
        passed &= all(ours[name] < 2 * theirs[name] for name in ours)
        print(
            f"figure: {Path(shape).name}{' with LoRA' if rank else ''}: mean error of a gradient"
            f" {sum(ours.values()) / len(ours):.2%} measured, and"
            f" {sum(theirs.values()) / len(theirs):.2%} in PyTorch's bf16;"
            f" at worst {ours[worst] / theirs[worst]:.2f} times PyTorch's, in {worst}",
            flush=True,
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
