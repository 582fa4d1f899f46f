"""The works after fine-tuning, beside TRL.

TRL pads a micro-batch to its longest row, so its best size is not that of the other peers.
"""

from dataclasses import replace

from versus.bench import PEERS, Bench
from versus.launch import Contender, Options

Contenders = dict[str, Contender]
ROWS = 4
PROMPTS = 2
GROUP_SIZE = 8


def beside_trl(bench: Bench, recipe: Options, ours: int, theirs: int) -> Contenders:
    """With these micro-batches. Trained weights have small losses, so rounding counts for more."""
    trl = bench.peer(recipe, script="trl_peer.py", micro_batch=theirs)
    return {
        "lockstep": bench.lockstep(recipe, micro_batch=ours),
        "trl": replace(trl, tolerance=1e-3),
    }


def dpo(bench: Bench) -> Contenders:
    steps = bench.options.steps
    data = bench.inputs.gsm8k_pairs(ROWS * steps)
    recipe = bench.training(bench.inputs.chat_model, data, ROWS, steps)
    return beside_trl(bench, recipe | {"task": "dpo", "lr": 1e-6}, ours=2, theirs=1)


def distill(bench: Bench) -> Contenders:
    steps = bench.options.steps
    recipe = bench.training(bench.inputs.chat_model, bench.inputs.gsm8k(ROWS * steps), ROWS, steps)
    recipe |= {"task": "distill", "teacher": bench.inputs.teacher, "lr": 2e-5}
    return beside_trl(bench, recipe, ours=ROWS, theirs=1)


def grpo(bench: Bench) -> Contenders:
    """Each side draws its own answers, so their losses cannot be compared. Steps are long."""
    steps = max(3, bench.options.steps - 1)
    data = bench.inputs.prompts(PROMPTS * steps)
    recipe = bench.training(bench.inputs.chat_model, data, PROMPTS, steps)
    recipe |= {"task": "grpo", "lr": 1e-6, "group_size": GROUP_SIZE}
    recipe["max_new_tokens"] = bench.inputs.length(64)
    both = beside_trl(bench, recipe, ours=PROMPTS * GROUP_SIZE, theirs=GROUP_SIZE)
    both["lockstep"] = both["lockstep"].given(reward_command=PEERS / "length_reward.py")
    return {name: replace(contender, tolerance=None) for name, contender in both.items()}
