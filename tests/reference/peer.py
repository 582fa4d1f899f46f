"""Training and evaluation in PyTorch and transformers: the outside reference for Lockstep."""

from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

NO_TARGET = -100

Row = dict[str, list[int]]


@dataclass
class Recipe:
    """Fields are named after Lockstep's options."""

    global_batch: int
    micro_batch: int
    steps: int
    lr: float
    lr_schedule: str = "constant"
    warmup_steps: int = 0
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0
    clip_norm: float = 1

    def options(self) -> list[str]:
        named = [f"--{name.replace('_', '-')}={value}" for name, value in vars(self).items()]
        return [*named, "--shuffle=false"]


def load(folder: Path | str) -> transformers.PreTrainedModel:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def count_targets(rows: list[Row]) -> int:
    return sum(label != NO_TARGET for row in rows for label in row["labels"][1:])


def loss_share(model: transformers.PreTrainedModel, row: Row, targets: int) -> torch.Tensor:
    """The row's part of the mean loss over `targets` targets."""
    if model.dtype == torch.float64:  # transformers would take the loss in fp32.
        logits = model(input_ids=torch.tensor([row["input_ids"]]), use_cache=False).logits[0, :-1]
        labels = torch.tensor(row["labels"][1:])
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum") / targets
    return model(
        input_ids=torch.tensor([row["input_ids"]]),
        labels=torch.tensor([row["labels"]]),
        num_items_in_batch=targets,
        use_cache=False,
    ).loss


@torch.no_grad()
def evaluate(model: transformers.PreTrainedModel, rows: list[Row]) -> float:
    targets = count_targets(rows)
    return sum(loss_share(model, row, targets).item() for row in rows)


def backpropagate(model: transformers.PreTrainedModel, rows: list[Row]) -> float:
    model.zero_grad()
    targets = count_targets(rows)
    total = 0.0
    for row in rows:
        loss = loss_share(model, row, targets)
        loss.backward()
        total += loss.item()
    return total


def make_schedule(
    optimizer: torch.optim.Optimizer, recipe: Recipe
) -> torch.optim.lr_scheduler.LRScheduler:
    name = "constant_with_warmup" if recipe.lr_schedule == "constant" else recipe.lr_schedule
    return transformers.get_scheduler(name, optimizer, recipe.warmup_steps, recipe.steps)


def adamw(
    weights: dict[str, torch.Tensor], recipe: Recipe, kind=torch.optim.AdamW
) -> torch.optim.Optimizer:
    # The biases of experts are stacked into matrices.
    spared = {p for name, p in weights.items() if p.dim() == 1 or name.endswith("bias")}
    return kind(
        [
            {
                "params": [p for p in weights.values() if p not in spared],
                "weight_decay": recipe.weight_decay,
            },
            {"params": [p for p in weights.values() if p in spared], "weight_decay": 0},
        ],
        lr=recipe.lr,
        betas=(recipe.beta1, recipe.beta2),
        eps=recipe.eps,
    )


def train(
    model: transformers.PreTrainedModel,
    rows: list[Row],
    recipe: Recipe,
    backward=None,
    optimizers: list[torch.optim.Optimizer] | None = None,
) -> list[dict[str, float]]:
    """Returns what `metrics.jsonl` should hold. `backward` also takes the step and first row."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    optimizers = optimizers or [adamw(weights, recipe)]
    schedules = [make_schedule(optimizer, recipe) for optimizer in optimizers]
    size = recipe.global_batch
    epoch = [rows[first : first + size] for first in range(0, len(rows), size)]
    metrics = []
    for step in range(recipe.steps):
        batch = epoch[step % len(epoch)]
        first = step % len(epoch) * size
        loss = backward(model, batch, step + 1, first) if backward else backpropagate(model, batch)
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), recipe.clip_norm or float("inf"))
        metrics.append(
            {
                "loss": loss,
                "grad_norm": norm.item(),
                "lr": schedules[0].get_last_lr()[0],
                "targets": count_targets(batch) if "labels" in batch[0] else len(batch),
            }
        )
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
    return metrics


def chat_row(tokenizer: transformers.PreTrainedTokenizerBase, prompt: str, response: str) -> Row:
    question = [{"role": "user", "content": prompt}]
    before = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    whole = [*question, {"role": "assistant", "content": response}]
    ids = tokenizer.apply_chat_template(whole)["input_ids"]
    assert ids[: len(before)] == before
    return {"input_ids": ids, "labels": [NO_TARGET] * len(before) + ids[len(before) :]}
