"""Trains with TRL's own trainers. It is a program, since transformers must find datasets at once.

Each line of input is a case. It saves that case's model, and answers with a line of its logs.
"""

import json
import os
import sys
from pathlib import Path

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", TRL_EXPERIMENTAL_SILENCE="1")
sys.path.append(str(Path(__file__).parents[2] / ".deps/trl/site-packages"))

import datasets
import peer
import peft
import torch
import transformers
import trl
from trl.experimental import cpo, gkd, orpo


class ReplayedGrpo(trl.GRPOTrainer):
    """It gets the answers that Lockstep has sampled."""

    def _generate_single_turn(self, *_):
        return self.answers.pop(0), None, None


def grpo(case, config, **parts):
    def length(completions, **_):
        return [len(turns[0]["content"]) % 5 for turns in completions]

    trainer = ReplayedGrpo(
        args=trl.GRPOConfig(shuffle_dataset=False, **config), reward_funcs=length, **parts
    )
    trainer.answers = case["answers"]
    return trainer


def regression(_, config, model, processing_class, train_dataset):
    def encode(record):
        ids = processing_class.apply_chat_template(record["messages"])["input_ids"]
        return {"input_ids": ids, "labels": record["score"]}

    return transformers.Trainer(
        model,
        transformers.TrainingArguments(**config),
        train_dataset=train_dataset.map(encode),
        processing_class=processing_class,
    )


def distill(case, config, **parts):
    teacher = peer.load(case["teacher"])
    return gkd.GKDTrainer(args=gkd.GKDConfig(lmbda=0, **config), teacher_model=teacher, **parts)


def with_reference(trainer, settings):
    def make(case, config, **parts):
        reference = case.get("reference") and peer.load(case["reference"])
        return trainer(args=settings(**config), ref_model=reference, **parts)

    return make


def without_reference(trainer, settings):
    return lambda _, config, **parts: trainer(args=settings(**config), **parts)


TRAINERS = {
    "dpo": with_reference(trl.DPOTrainer, trl.DPOConfig),
    "kto": with_reference(trl.KTOTrainer, trl.KTOConfig),
    "cpo": without_reference(cpo.CPOTrainer, cpo.CPOConfig),
    "orpo": without_reference(orpo.ORPOTrainer, orpo.ORPOConfig),
    "reward": without_reference(trl.RewardTrainer, trl.RewardConfig),
    "regression": regression,
    "distill": distill,
    "grpo": grpo,
}


def run(case):
    tokenizer = transformers.AutoTokenizer.from_pretrained(case["model"])
    tokenizer.pad_token = tokenizer.eos_token
    if case["trainer"] in ("reward", "regression"):
        tokenizer.pad_token = "<note>"
        kind = transformers.AutoModelForSequenceClassification
        model = kind.from_pretrained(case["model"], dtype=torch.float32)
    else:
        model = peer.load(case["model"])
    if "adapter" in case:
        model = peft.PeftModel.from_pretrained(model, case["adapter"], is_trainable=True)
    config = {
        "output_dir": case["out"],
        "train_sampling_strategy": "sequential",
        "lr_scheduler_type": "constant",
        "bf16": False,
        "gradient_checkpointing": False,
        "use_cpu": True,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    trainer = TRAINERS[case["trainer"]](
        case,
        config | case["config"],
        model=model,
        processing_class=tokenizer,
        train_dataset=datasets.Dataset.from_list(case["records"]),
    )
    trainer.train()
    trainer.model.save_pretrained(case["out"])
    return [line for line in trainer.state.log_history if "loss" in line]


if __name__ == "__main__":
    torch.set_num_threads(1)
    # KTO's trainer shuffles whatever it is told.
    datasets.Dataset.shuffle = lambda records, **_: records
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        print(json.dumps(run(json.loads(line))), file=answers, flush=True)
