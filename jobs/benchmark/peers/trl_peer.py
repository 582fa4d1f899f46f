"""The peer for post-training: TRL's own trainers, with SDPA attention and fused AdamW, in fp32.

It takes the options of `lockstep train` where there are such, and prints the same lines.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# The libraries read these when they are imported. TRL would report each trainer to its makers.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", TRL_EXPERIMENTAL_SILENCE="1")
sys.path.append(str(Path(__file__).resolve().parents[3] / ".deps/trl/site-packages"))

import datasets
import torch
import transformers
import trl
from length_reward import reward_of
from trl.experimental import gkd

Record = dict[str, Any]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TRAINERS, required=True)
    for name in ("--model", "--data"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--global-batch", "--micro-batch", "--steps", "--threads"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--teacher", type=Path, help="for distill")
    parser.add_argument("--group-size", type=int, default=1, help="for grpo")
    parser.add_argument("--max-new-tokens", type=int, help="for grpo")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--library", choices=["mkl", "onednn"], default="mkl", help="on a CPU")
    options = parser.parse_args()
    if options.library == "onednn" and options.device != "cpu":
        parser.error("--library onednn needs --device cpu")
    if options.global_batch * options.group_size % options.micro_batch != 0:
        parser.error("--micro-batch must divide the rows of a step")
    return options


def load(folder: Path) -> transformers.PreTrainedModel:
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="sdpa"
    )


def usual_settings(options: argparse.Namespace) -> Record:
    rows = options.global_batch * options.group_size
    return {
        "output_dir": options.folder,
        "per_device_train_batch_size": options.micro_batch,
        "gradient_accumulation_steps": rows // options.micro_batch,
        "train_sampling_strategy": "sequential",
        "max_steps": options.steps,
        "learning_rate": options.lr,
        "lr_scheduler_type": "constant",
        "optim": "adamw_torch_fused",
        "bf16": False,
        "gradient_checkpointing": False,
        "use_cpu": options.device == "cpu",
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def usual_parts(options: argparse.Namespace, records: list[Record]) -> Record:
    return {
        "model": load(options.model),
        # This class follows tokenizer.json as written, as Lockstep does.
        "processing_class": transformers.PreTrainedTokenizerFast.from_pretrained(options.model),
        "train_dataset": datasets.Dataset.from_list(records),
    }


def dpo(options: argparse.Namespace, records: list[Record]) -> transformers.Trainer:
    config = trl.DPOConfig(**usual_settings(options))
    parts = usual_parts(options, records)
    return trl.DPOTrainer(args=config, ref_model=load(options.model), **parts)


def distill(options: argparse.Namespace, records: list[Record]) -> transformers.Trainer:
    """Forward KL on the data's answers, which are rows of token ids."""
    rows = [
        {"prompt": "", "input_ids": row["input_ids"]}
        | {"completion_mask": [int(label >= 0) for label in row["labels"]]}
        for row in records
    ]
    config = gkd.GKDConfig(beta=0, lmbda=0, **usual_settings(options))
    parts = usual_parts(options, rows)
    return gkd.GKDTrainer(args=config, teacher_model=load(options.teacher), **parts)


def grpo(options: argparse.Namespace, records: list[Record]) -> transformers.Trainer:
    def rewards(completions: list[list[Record]], **_: object) -> list[float]:
        return [reward_of(turns[0]["content"]) for turns in completions]

    config = trl.GRPOConfig(
        num_generations=options.group_size,
        max_completion_length=options.max_new_tokens,
        shuffle_dataset=False,
        **usual_settings(options),
    )
    chats = [{"prompt": [{"role": "user", "content": row["prompt"]}]} for row in records]
    return trl.GRPOTrainer(args=config, reward_funcs=rewards, **usual_parts(options, chats))


TRAINERS = {"dpo": dpo, "distill": distill, "grpo": grpo}


class StepLines(transformers.TrainerCallback):  # type: ignore[misc]
    """A step lasts from one log to the next, so it includes making its batch."""

    def __init__(self, options: argparse.Namespace, records: list[Record]) -> None:
        self.options = options
        self.records = records
        self.tokens = 0
        self.start, self.thread_start = time.perf_counter(), time.thread_time()

    def tokens_until(self, step: int, logs: Record) -> int:
        if self.options.task != "distill":
            return int(logs["num_tokens"])
        rows = self.records[: step * self.options.global_batch]
        return sum(len(row["input_ids"]) for row in rows)

    def on_log(self, _: object, state: Any, __: object, logs: Record, **___: object) -> None:  # noqa: ANN401
        if "loss" not in logs:
            return
        tokens = self.tokens_until(state.global_step, logs)
        line = {"loss": logs["loss"], "grad_norm": logs["grad_norm"]}
        line |= {"tokens": tokens - self.tokens, "seconds": time.perf_counter() - self.start}
        line["time"] = {"compute": time.thread_time() - self.thread_start}
        if self.options.task == "grpo":
            line["answer_tokens"] = logs["completions/mean_length"]
        if self.options.device == "cuda":
            line["memory"] = {"device": torch.cuda.max_memory_allocated()}
        print(json.dumps(line), flush=True)
        self.tokens = tokens
        self.start, self.thread_start = time.perf_counter(), time.thread_time()


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    records = [json.loads(line) for line in options.data.read_text().splitlines()]
    with tempfile.TemporaryDirectory() as options.folder:
        trainer = TRAINERS[options.task](options, records)
        if options.device == "cpu":
            import trl_tuning

            trl_tuning.tune(trainer.model, options)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(StepLines(options, records))
        trainer.train()


if __name__ == "__main__":
    main()
