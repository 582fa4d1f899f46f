"""The losses after fine-tuning and their gradients, against TRL's trainers on the same records."""

import json
import math
import subprocess
import sys

import peer
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from test_live import ROOT, lockstep, write_lines

MODEL, OTHER = ROOT / "tests/fixtures/tied", ROOT / "tests/fixtures/untied"
STEPS, BATCH, RATE = 3, 4, 0.01
# With so large an epsilon, the size of each element's update follows that of its gradient.
UPDATES = [f"--steps={STEPS}", f"--lr={RATE}", "--eps=1", "--shuffle=false"]
LENGTH_REWARD = """
import json, sys
for line in sys.stdin:
    print(json.dumps({"reward": len(json.loads(line)["answer"]) % 5}), flush=True)
"""


def turn(role, text):
    return [{"role": role, "content": text}]


def pair(n):
    return {
        "prompt": turn("user", f"What is {n} and {n * n}?" + " Tell me." * (n % 3)),
        "chosen": turn("assistant", f"It is {n + n * n}." + " I am sure." * (n % 4)),
        "rejected": turn("assistant", "No idea" + ", sorry" * (n % 5)),
    }


PAIRS = [pair(n) for n in range(STEPS * BATCH)]
CHATS = [{"messages": each["prompt"] + each["chosen"]} for each in PAIRS]
PROMPTS = [{"prompt": each["prompt"]} for each in PAIRS]


def read_samples(run, step):
    text = (run / f"samples/step-{step:08}.jsonl").read_text()
    return [json.loads(line) for line in text.split("\n")[:-1]]


def sampled_rows(run, step, group=1):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    for place, sample in enumerate(read_samples(run, step)):
        turns = PROMPTS[(step - 1) * BATCH + place // group]["prompt"]
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        yield prompt, sample["answer_ids"]


def assert_same_moves(start, ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, weight in theirs.items():
        moved = (weight - start[name].float()).norm()
        rounding = 2**-23 * weight.norm()
        assert moved > 20 * rounding, name
        assert (ours[name] - weight).norm() <= 1e-3 * moved + rounding, name


@pytest.fixture(scope="module")
def trl():
    program = [sys.executable, ROOT / "tests/reference/trl_runs.py"]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:

        def run(case):
            print(json.dumps(case, default=str), file=it.stdin, flush=True)
            return json.loads(it.stdout.readline())

        yield run


@pytest.fixture
def train(tmp_path):
    def run(records, *options, model=MODEL, out="run"):
        data = write_lines(tmp_path / "data.jsonl", records)
        files = ["--model", model, "--data", data, "--out", tmp_path / out]
        batches = [f"--global-batch={BATCH}", "--micro-batch=3"]
        return lockstep(1, "train", *files, *UPDATES, *batches, *options)

    return run


@pytest.fixture
def compare(trl, tmp_path):
    """TRL takes each step at once, and Lockstep in uneven micro-batches."""

    def run(ours, trainer, records, config, figures=None, **case):
        usual = {"per_device_train_batch_size": BATCH, "max_steps": STEPS}
        config = usual | {"learning_rate": RATE, "adam_epsilon": 1} | config
        case = {"model": MODEL, "out": tmp_path / "trl"} | case
        theirs = trl(case | {"trainer": trainer, "records": records, "config": config})
        updates = len(theirs) // STEPS
        names = {"loss": "loss", "grad_norm": "grad_norm"} | (figures or {})
        for own, other in zip(ours, theirs[updates - 1 :: updates], strict=True):
            wanted = {name: other[their_name] for name, their_name in names.items()}
            assert {name: own[name] for name in names} == pytest.approx(wanted, rel=2e-4, abs=2e-5)
        name = "adapter_model.safetensors" if "adapter" in case else "model.safetensors"
        folders = (case.get("adapter", case["model"]), tmp_path / "run/model", case["out"])
        assert_same_moves(*(load_file(folder / name) for folder in folders))

    return run


OF_PAIRS = {"margin": "rewards/margins", "chosen_reward": "rewards/chosen"}


@pytest.mark.parametrize("loss", ["sigmoid", "ipo"])
def test_dpo_and_ipo(loss, train, compare):
    ours = train(PAIRS, "--task=dpo", f"--preference-loss={loss}")
    assert ours[0]["loss"] == {"sigmoid": math.log(2), "ipo": 25}[loss]
    figures = OF_PAIRS | {"accuracy": "rewards/accuracies"}
    compare(ours, "dpo", PAIRS, {"loss_type": [loss]}, figures, reference=MODEL)


def test_dpo_with_another_reference_and_prompts_within_the_chats(train, compare):
    records = [
        {key: each["prompt"] + each[key] for key in ("chosen", "rejected")} for each in PAIRS
    ]
    ours = train(records, "--task=dpo", "--beta=0.03", "--reference", OTHER)
    compare(ours, "dpo", records, {"beta": 0.03}, OF_PAIRS, reference=OTHER)


def test_dpo_compares_a_trained_adapter_with_itself(train, compare, tmp_path):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=3, target_modules="all-linear", init_lora_weights=False)
    config.task_type = "CAUSAL_LM"
    adapter = tmp_path / "adapter"
    peft.get_peft_model(peer.load(MODEL), config).save_pretrained(adapter)
    options = ["--task=dpo", "--adapter", adapter, "--close-chats=never"]
    ours = train(PAIRS, *options, "--stop-after=1") + train(PAIRS, *options)
    assert ours[0]["loss"] == math.log(2)
    compare(ours, "dpo", PAIRS, {}, OF_PAIRS, adapter=adapter)


def test_simpo(train, compare):
    ours = train(PAIRS, "--task=dpo", "--preference-loss=simpo", "--beta=2")
    compare(ours, "cpo", PAIRS, {"loss_type": "simpo", "cpo_alpha": 0, "beta": 2}, OF_PAIRS)


def test_orpo(train, compare):
    ours = train(PAIRS, "--task=dpo", "--preference-loss=orpo", "--beta=0.5")
    compare(ours, "orpo", PAIRS, {"beta": 0.5}, OF_PAIRS)


def test_kto(train, compare):
    records = [
        {"prompt": each["prompt"], "completion": each["chosen"], "label": n % 4 > 0}
        for n, each in enumerate(PAIRS)
    ]
    ours = train(records, "--task=dpo", "--preference-loss=kto", "--undesirable-weight=1.5")
    assert max(step["kl"] for step in ours) > 0
    compare(ours, "kto", records, {"undesirable_weight": 1.5}, {"kl": "kl"}, reference=MODEL)


@pytest.fixture
def scorer(tmp_path):
    torch.manual_seed(0)
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(MODEL, num_labels=1, dtype=torch.float32)
    model.save_pretrained(tmp_path / "scorer")
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(tmp_path / "scorer")
    return tmp_path / "scorer"


def test_a_reward_model_from_pairs_with_margins(train, compare, scorer):
    records = [each | {"margin": n % 3 / 2} for n, each in enumerate(PAIRS)]
    ours = train(records, "--task=reward", model=scorer)
    compare(ours, "reward", records, {}, {"accuracy": "accuracy"}, model=scorer)


def test_regression_on_scores(train, compare, scorer):
    records = [chat | {"score": n % 5 - 1.5} for n, chat in enumerate(CHATS)]
    compare(train(records, "--task=reward", model=scorer), "regression", records, {}, model=scorer)


@torch.no_grad()
@pytest.mark.parametrize("lora", [[], ["--lora-rank=2"]])
def test_transformers_scores_as_a_new_reward_model_does_in_grpo(lora, train, tmp_path):
    train(PAIRS, "--task=reward", *lora, out="judge")
    judge = tmp_path / "judge/model"
    train(PROMPTS, "--task=grpo", "--reward-model", judge, "--group-size=2", "--max-new-tokens=5")
    kinds = [transformers.AutoModelForSequenceClassification]
    kinds += [peft.AutoPeftModelForSequenceClassification] if lora else []
    models = [kind.from_pretrained(judge) for kind in kinds]
    exports = [[tmp_path / "judge"], [judge], *[[tmp_path / "judge", "--merge"]] * len(lora)]
    for number, words in enumerate(exports):
        lockstep(1, "export", *words, "--out", tmp_path / f"export-{number}")
        models.append(kinds[0].from_pretrained(tmp_path / f"export-{number}"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(judge)
    for sample in read_samples(tmp_path / "run", 1):
        chat = PROMPTS[sample["group"] - 1]["prompt"] + turn("assistant", sample["answer"])
        row = tokenizer.apply_chat_template(chat, return_tensors="pt")
        for model in models:
            assert sample["reward"] == pytest.approx(model(**row).logits.item(), abs=2e-5)


@pytest.mark.parametrize(
    ("option", "beta"),
    [("--divergence=forward", 0), ("--divergence=reverse", 1), ("--beta=0.25", 0.25)],
)
def test_distillation_on_the_datas_answers(option, beta, train, compare):
    ours = train(CHATS, "--task=distill", "--teacher", OTHER, option)
    compare(ours, "distill", CHATS, {"beta": beta}, teacher=OTHER)


def test_distillation_on_the_students_samples(train, compare, tmp_path):
    options = ["--divergence=jsd", "--on-policy=1", "--max-new-tokens=9"]
    ours = train(PROMPTS, "--task=distill", "--teacher", OTHER, *options)
    rows = [
        {"prompt": "", "input_ids": prompt + answer}
        | {"completion_mask": [0] * len(prompt) + [1] * len(answer)}
        for step in range(STEPS)
        for prompt, answer in sampled_rows(tmp_path / "run", step + 1)
    ]
    compare(ours, "distill", rows, {}, teacher=OTHER)


@pytest.mark.parametrize(
    ("options", "config"),
    [
        ([], {}),
        (
            ["--beta=0.3", "--temperature=0.7"],
            {"beta": 0.3, "temperature": 0.7, "use_bias_correction_kl": False},
        ),
        (
            ["--updates-per-sampling=2", "--clip-range=0.002"],
            {"num_iterations": 2, "epsilon": 0.002, "max_steps": 2 * STEPS},
        ),
    ],
)
def test_grpo(options, config, train, compare, tmp_path):
    sampling = ["--task=grpo", "--group-size=3", "--max-new-tokens=7"]
    ours = train(
        PROMPTS, *sampling, *options, "--reward-command", sys.executable, "-c", LENGTH_REWARD
    )
    assert [step["sampler_gap"] for step in ours] == [0] * STEPS
    assert "epsilon" not in config or 0 < ours[0]["clipped_share"] < 1
    answers = [
        [answer for _, answer in sampled_rows(tmp_path / "run", step + 1, 3)]
        for step in range(STEPS)
    ]
    config = config | {"num_generations": 3, "per_device_train_batch_size": 3 * BATCH}
    compare(ours, "grpo", PROMPTS, config, answers=answers)


def log_distributions(model, prompt, answer):
    logits = model(input_ids=torch.tensor([prompt + answer])).logits
    return logits[0, len(prompt) - 1 : -1].log_softmax(-1)


def minillm_loss(student, teacher, rows):
    """As its paper gives it, since TRL has no trainer for it."""
    divergences, ratios, returns = [], [], []
    for prompt, answer in rows:
        own = log_distributions(student, prompt, answer)
        other = log_distributions(teacher, prompt, answer).detach()
        divergences.append((own.exp() * (own - other)).sum(-1))
        own, other = own[range(len(answer)), answer], other[range(len(answer)), answer]
        ratios.append(own.exp() / (0.8 * own.exp() + 0.2 * other.exp()).detach())
        rewards = (other - own).tolist()
        for place in range(len(answer)):
            later = [reward * 0.95**far for far, reward in enumerate(rewards[place:])]
            returns.append(sum(later) / len(later))
    ratios, returns = torch.cat(ratios), torch.tensor(returns)
    advantages = (returns - returns.mean()) / returns.std()
    gains = torch.minimum(advantages * ratios, advantages * ratios.clamp(0.8, 1.2))
    return torch.cat(divergences).mean() - gains.mean()


def test_minillm_with_plain_text(train, tmp_path):
    text = [1, 40, 41, 77, 90, 12, 2]
    records = [*PROMPTS[: BATCH - 1], {"input_ids": text}]
    options = ["--divergence=minillm", "--max-new-tokens=9", "--text-weight=0.7"]
    ours = train(records, "--task=distill", "--teacher", OTHER, *options, "--stop-after=1")
    student, teacher = peer.load(MODEL), peer.load(OTHER)
    own, other = (log_distributions(each, text[:1], text[1:]) for each in (student, teacher))
    of_text = (other.exp() * (other - own)).sum(-1) - own[range(len(text) - 1), text[1:]]
    loss = minillm_loss(student, teacher, sampled_rows(tmp_path / "run", 1))
    loss += 0.7 * 0.5 * of_text.mean()
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(student.parameters(), 1).item()
    assert (ours[0]["loss"], ours[0]["grad_norm"]) == pytest.approx((loss.item(), norm), rel=1e-4)
    torch.optim.AdamW(student.parameters(), RATE, eps=1, weight_decay=0).step()
    lockstep(1, "export", tmp_path / "run", "--out", tmp_path / "moved")
    start, moved = (load_file(each / "model.safetensors") for each in (MODEL, tmp_path / "moved"))
    assert_same_moves(start, moved, dict(student.named_parameters()))
