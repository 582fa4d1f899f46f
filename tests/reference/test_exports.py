"""What was trained is what transformers 4 and 5 load, with no option given to either side."""

import itertools
import json
import os
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import as_a_user
import pytest
import tokenizer_shapes as shapes
import torch
import transformers
from huggingface_hub import snapshot_download
from test_live import ROOT, lockstep, write_lines

FAMILIES = ROOT / "tests/fixtures/families"
CHATML = ROOT / "jobs/chatml.jinja"
NEW_TOKENS = 24
# By family, the shape of its tokenizer. Qwen's knows ChatML's tokens; the others spell them out.
TOKENIZERS = {
    "gpt2": "qwen",
    "llama": "llama2",
    "mistral": "mistral",
    "olmo": "olmo",
    "olmo2": "qwen",
    "opt": "opt",
    "opt_projected": "qwen",
    "phi3": "phi3",
    "qwen2": "qwen",
    "qwen3": "qwen",
    "gemma2": "gemma",
    "gemma3": "gemma",
    "gemma4": "gemma",
    "gemma4_moe": "gemma",
    "gpt_neox": "olmo",
    "gpt_oss": "phi4-mini",
    "granite": "qwen",
    "mixtral": "mixtral",
    "olmo3": "qwen",
    "olmoe": "olmo",
    "phi4mini": "phi4-mini",
    "qwen3_5": "qwen3_5",
    "qwen3_5_moe": "qwen3_5",
    "qwen3_moe": "qwen",
    "qwen3_next": "qwen",
    "smollm3": "llama3",
}
# An adapter of experts names tensors that transformers 4 does not have.
STACKED_SINCE_5 = ("mixtral", "olmoe", "qwen3_moe", "qwen3_next")
SOURCE_TEMPLATE = (
    "{% for m in messages %}{{ m.role + ':\\n' + m.content }}"
    "{{ eos_token if m.role == 'assistant' else '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
CHATS = [
    [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    for question, answer in [("Who may use it?\n", "You"), ("42 and 7:\n", "Any Work")]
]
CHATS.append([{"role": "system", "content": "Be brief."}, *CHATS[0]])


@dataclass(frozen=True)
class Case:
    family: str
    precision: str
    template: str
    has_lora: bool
    source_type: torch.dtype

    def __str__(self):
        kind = "lora" if self.has_lora else "full"
        return f"{self.family}-{self.precision}-{self.template}-{kind}"


def seeded_cases():
    """Each family is trained in full and with LoRA; the other choices go round at random."""
    generator = random.Random(0)

    def shuffled_rounds(*values):
        while True:
            yield from generator.sample(values, len(values))

    precisions = shuffled_rounds("fp32", "fp32", "bf16", "fp16")
    templates = shuffled_rounds("chatml", "chatml", "alpaca", "none", "auto")
    types = shuffled_rounds(torch.float32, torch.bfloat16)
    return [
        Case(family, next(precisions), next(templates), has_lora, next(types))
        for family, has_lora in itertools.product(TOKENIZERS, (False, True))
    ]


CASES = seeded_cases()


def write_base(folder, family, dtype, tokenizer_shape=None):
    """A base model with a template in both of transformers' places, and no class in its config."""
    folder.mkdir()
    shapes.SHAPES[tokenizer_shape or TOKENIZERS[family]](folder)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    if settings.get("eos_token") == "<|im_end|>":
        settings["eos_token"] = shapes.END
    settings["chat_template"] = SOURCE_TEMPLATE
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(SOURCE_TEMPLATE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    config = transformers.AutoConfig.from_pretrained(FAMILIES / family)
    config.vocab_size, config.eos_token_id = len(tokenizer), tokenizer.eos_token_id
    if hasattr(config, "vocab_size_per_layer_input"):
        config.vocab_size_per_layer_input = len(tokenizer)
    config.initializer_range = config.init_std = 0.2
    # transformers 4 cannot generate with the balance loss, and under a low cap no answer is sure.
    config.output_router_logits, config.final_logit_softcapping = False, None
    if family in (
        "phi3",
        "phi4mini",
    ):  # With a cache, transformers 5 forgets the prompt where long rope sets in.
        config.original_max_position_embeddings = 4
        config.rope_parameters["original_max_position_embeddings"] = 4
    else:
        config.max_position_embeddings = 256
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(folder)
    saved = json.loads((folder / "config.json").read_text())
    del saved["architectures"]
    (folder / "config.json").write_text(json.dumps(saved))
    return folder


def train_case(case, folder):
    base = write_base(folder / "base", case.family, case.source_type)
    if case.has_lora:  # An adapter's base is read from its own folder.
        config = json.loads((base / "config.json").read_text())
        older = json.loads((FAMILIES / case.family / "config.json").read_text())
        config |= {name: older[name] for name in older if "rope_" in name or "rotary" in name}
        if case.family == "gemma2":
            config["_attn_implementation"] = "eager"
        (base / "config.json").write_text(json.dumps(config))
    data = write_lines(folder / "chats.jsonl", [{"messages": chat} for chat in CHATS])
    template = CHATML if case.template == "chatml" else case.template
    recipe = ["--model", base, "--data", data, "--template", template, "--threads=1"]
    options = ["--steps=60", "--lr=0.02", "--lr-schedule=linear", "--dropout=false"]
    options += [f"--precision={case.precision}", "--loss-scale=128", "--eval-data", data]
    options += ["--lora-rank=8"] * case.has_lora
    lockstep(1, "train", *recipe, *options, "--out", folder / "run")
    exports = [folder / "run/model"]
    if case.has_lora:
        lockstep(1, "export", folder / "run", "--merge", "--out", folder / "merged")
        exports.append(folder / "merged")

    rows = lockstep(1, "prepare", *recipe, "--show=9")
    generation = ["--data", data, f"--max-new-tokens={NEW_TOKENS}", "--threads=1"]
    return {
        "exports": exports,
        "loss": json.loads((folder / "run/eval.jsonl").read_text())["loss"],
        "prompts": [row["input_ids"][: row["labels"].count(-100)] for row in rows],
        "answers": [lockstep(1, "generate", "--model", path, *generation) for path in exports],
    }


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {case: train_case(case, tmp_path_factory.mktemp(str(case))) for case in CASES}


def in_transformers_4(jobs):
    older = Path(sys.prefix) / "transformers-4"
    done = subprocess.run(
        [sys.executable, as_a_user.__file__],
        input=json.dumps(jobs),
        env=os.environ | {"PYTHONPATH": str(older)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def loaded(runs):
    """By version of transformers and by folder."""
    folders = [folder for run in runs.values() for folder in run["exports"]]
    jobs = [(str(folder), CHATS, NEW_TOKENS) for folder in folders]
    return {
        "4.57": dict(zip(folders, in_transformers_4(jobs), strict=True)),
        "5": dict(zip(folders, map(as_a_user.result_or_error, jobs), strict=True)),
    }


@pytest.mark.parametrize(
    ("case", "version"),
    [(case, "5") for case in CASES]
    + [(case, "4.57") for case in CASES if not case.family.startswith(("gemma4", "qwen3_5"))],
    ids=str,
)
def test_the_export_is_the_trained_model(runs, loaded, case, version):
    run = runs[case]
    for folder, ours in zip(run["exports"], run["answers"], strict=True):
        is_whole = (folder / "config.json").exists()
        if version == "4.57" and case.family in STACKED_SINCE_5 and not is_whole:
            continue
        theirs = loaded[version][folder]
        assert "error" not in theirs, folder
        assert theirs["version"].startswith(version)
        assert theirs["prompts"] == run["prompts"]
        # 16-bit activations round otherwise in the two programs.
        is_exact = case.precision == "fp32" and theirs["is_fp32"]
        tolerance = {"rel": 1e-3, "abs": 1e-5} if is_exact else {"rel": 0.05, "abs": 5e-3}
        assert theirs["loss"] == pytest.approx(run["loss"], **tolerance)
        assert all(theirs["ended"])
        for line, answer in zip(ours, theirs["answers"], strict=True):
            assert line["complete"]
            ended = [*line["answer_ids"], theirs["end"]]
            # With an adapter transformers goes on to the base model's end token.
            assert (answer if is_whole else answer[: len(ended)]) == ended
        if is_whole:
            config = json.loads((folder / "config.json").read_text())
            assert config["architectures"] == [theirs["class"]]


@pytest.mark.parametrize("shape", ["llama2", "mistral", "llama3", "opt"])
@pytest.mark.parametrize("template", ["alpaca", "none"])
def test_plain_templates_give_the_trained_prompts(shape, template, tmp_path):
    base = write_base(tmp_path / "base", "llama", torch.float32, shape)
    texts = [text for text in shapes.random_texts(40, 1, []) if "<" not in text]
    # Under `none`, a token could span an earlier prompt and its answer.
    earlier = [{"role": "user", "content": "One\n"}, {"role": "assistant", "content": "Two"}]
    starts = itertools.cycle([[], [{"role": "system", "content": "Be brief."}], earlier])
    chats = [[*next(starts), {"role": "user", "content": text}] for text in texts if text]
    records = [{"messages": [*chat, {"role": "assistant", "content": "A"}]} for chat in chats]
    if template == "alpaca":
        records.append({"instruction": "Add", "input": "1 and 2", "output": "3"})
        chats.append([{"role": "user", "content": "Add", "input": "1 and 2"}])
    data = ["--data", write_lines(tmp_path / "data.jsonl", records), "--show=99"]
    recipe = ["--model", base, "--template", template]
    rows = lockstep(1, "prepare", *recipe, *data)
    lockstep(1, "train", *recipe, *data[:2], "--steps=1", "--out", tmp_path / "run")

    export = tmp_path / "run/model"
    assert lockstep(1, "prepare", "--model", export, *data) == rows
    tokenizer = transformers.AutoTokenizer.from_pretrained(export)
    settings = json.loads((export / "tokenizer_config.json").read_text())
    assert settings["chat_template"] == tokenizer.chat_template
    for chat, row in zip(chats, rows, strict=True):
        answer_start = len(row["labels"]) - row["labels"][::-1].index(-100)
        assert as_a_user.chat_ids(tokenizer, chat, True) == row["input_ids"][:answer_start], chat


def test_a_template_keeps_the_variables_that_it_was_trained_with(tmp_path):
    base = write_base(tmp_path / "base", "qwen2", torch.float32)
    template = tmp_path / "dated.jinja"
    template.write_text(
        "{{ eos_token + (strftime_now('%Y') if strftime_now is defined else 'undated') }}"
        + CHATML.read_text()
    )
    data = ["--data", write_lines(tmp_path / "data.jsonl", [{"messages": CHATS[0]}])]
    recipe = ["--model", base, "--template", template, *data]
    [row] = lockstep(1, "prepare", *recipe, "--show=1")
    lockstep(1, "train", *recipe, "--out", tmp_path / "run")

    export = tmp_path / "run/model"
    tokenizer = transformers.AutoTokenizer.from_pretrained(export)
    assert tokenizer.eos_token == "<|im_end|>"
    assert as_a_user.chat_ids(tokenizer, CHATS[0], False) == row["input_ids"]
    for choice in ("auto", template):
        assert lockstep(
            1, "prepare", "--model", export, "--template", choice, *data, "--show=1"
        ) == [row]


@pytest.mark.parametrize("answer", ["You", "<think>\nWho?</think>You"])
def test_a_prompt_opens_reasoning_only_if_the_answers_did(answer, tmp_path):
    base = write_base(tmp_path / "base", "qwen2", torch.float32)
    template = tmp_path / "reasoning.jinja"
    opening = "{% set tag = '<think>' %}{% macro opening() %}{{ tag + '\\n' }}{% endmacro %}"
    template.write_text(opening + CHATML.read_text().replace("ant\\n'", "ant\\n' + opening()"))
    chat = [CHATS[0][0], {"role": "assistant", "content": answer}]
    data = write_lines(tmp_path / "data.jsonl", [{"messages": chat}])
    recipe = ["--model", base, "--template", template, "--data", data]
    [row] = lockstep(1, "prepare", *recipe, "--show=1")
    options = ["--steps=30", "--lr=0.02", "--eval-data", data, "--eval-generate=true"]
    lockstep(1, "train", *recipe, *options, "--out", tmp_path / "run")

    export = tmp_path / "run/model"
    theirs = as_a_user.try_export(export, [chat], NEW_TOKENS)
    assert theirs["prompts"] == [row["input_ids"][: row["labels"].count(-100)]]
    [ours] = lockstep(1, "generate", "--model", export, "--data", data)
    assert ours["answer"] == answer.removeprefix("<think>\n")
    assert [[*ours["answer_ids"], theirs["end"]]] == theirs["answers"]
    assert json.loads((tmp_path / "run/answers/step-00000030.jsonl").read_text()) == ours


@pytest.mark.parametrize(
    ("family", "name"),
    [("gpt2", "distilbert/distilgpt2"), ("bert", "google-bert/bert-base-uncased")],
)
def test_an_adapter_names_the_tokenizer_that_its_base_left_to_the_config(family, name, tmp_path):
    base = tmp_path / "base"
    snapshot_download(name, allow_patterns="tokenizer*.json", local_dir=base)
    config = json.loads((FAMILIES / family / "config.json").read_text()) | {"vocab_size": 50257}
    (base / "config.json").write_text(json.dumps(config))
    data = write_lines(tmp_path / "data.jsonl", [{"text": "A b", "label": n} for n in range(2)])
    recipe = ["--model", base, "--init=random", "--task=classify", "--lora-rank=1", "--data", data]
    lockstep(1, "train", *recipe, "--out", tmp_path / "run")
    theirs, ours = map(transformers.AutoTokenizer.from_pretrained, (base, tmp_path / "run/model"))
    assert ours("A b", "c") == theirs("A b", "c")
    assert ours.special_tokens_map == theirs.special_tokens_map


def test_a_tokenizer_that_transformers_would_rebuild_keeps_its_steps(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    base = tmp_path / "base"
    transformers.PreTrainedTokenizerFast.from_pretrained(name).save_pretrained(base)
    settings = json.loads((base / "tokenizer_config.json").read_text())
    (base / "tokenizer_config.json").write_text(
        json.dumps(settings | {"tokenizer_class": "GPT2Tokenizer"})
    )
    config = json.loads((FAMILIES / "llama/config.json").read_text()) | {"vocab_size": 49152}
    (base / "config.json").write_text(json.dumps(config))
    chat = [{"role": "user", "content": "Take  12 of\n\n7"}, CHATS[0][1]]
    recipe = ["--model", base, "--data", write_lines(tmp_path / "data.jsonl", [{"messages": chat}])]
    [row] = lockstep(1, "prepare", *recipe, "--show=1")
    lockstep(1, "train", *recipe, "--init=random", "--out", tmp_path / "run")

    def ids_in(folder):
        return as_a_user.chat_ids(transformers.AutoTokenizer.from_pretrained(folder), chat, False)

    assert ids_in(base) != row["input_ids"]
    assert ids_in(tmp_path / "run/model") == row["input_ids"]


@torch.no_grad()
def classified(folder, records, loader=transformers.AutoModelForSequenceClassification):
    """The mean loss and the accuracy in transformers, where a label is found by its name."""
    model = loader.from_pretrained(folder)
    logits = torch.cat([model(torch.tensor([row["input_ids"]])).logits for row in records])
    labels = torch.tensor([model.config.label2id[row["label"]] for row in records])
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    return {"loss": loss, "accuracy": (logits.argmax(1) == labels).float().mean().item()}


@pytest.mark.parametrize("family", ["gpt_neox", "mixtral", "qwen3_5", "gpt_oss"])
def test_a_language_models_head_gives_way_to_a_classifier(family, tmp_path):
    config = transformers.AutoConfig.from_pretrained(FAMILIES / family)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "base")
    records = [{"input_ids": [5 + n, 9, 7 + n], "label": "ab"[n % 2]} for n in range(6)]
    data = write_lines(tmp_path / "data.jsonl", records)
    options = ["--model", tmp_path / "base", "--task=classify", "--data", data, "--eval-data", data]
    lockstep(1, "train", *options, "--out", tmp_path / "run")
    ours = json.loads((tmp_path / "run/eval.jsonl").read_text())["loss"]
    assert classified(tmp_path / "run/model", records)["loss"] == pytest.approx(ours, abs=1e-5)


@pytest.mark.parametrize("family", ["granite", "olmoe", "gemma4_moe", "qwen3_5_moe"])
def test_a_classifier_that_transformers_lacks_loads_as_the_manual_says(family, tmp_path):
    records = [{"input_ids": [5 + n, 9, 7 + n], "label": n % 3} for n in range(6)]
    data = write_lines(tmp_path / "data.jsonl", records)
    options = ["--model", FAMILIES / family, "--init=random", "--task=classify", "--lr=0.01"]
    lockstep(1, "train", *options, "--data", data, "--eval-data", data, "--out", tmp_path / "run")
    code = (ROOT / "docs/models.md").read_text().split("```python\n")[1].split("```")[0]
    names = {}
    exec(code.replace("run/model", str(tmp_path / "run/model")), names)
    logits = names["model"](torch.tensor([row["input_ids"] for row in records[:1]])).logits
    first = write_lines(tmp_path / "first.jsonl", records[:1])
    [ours] = lockstep(
        1, "eval", "--model", tmp_path / "run/model", "--task=classify", "--data", first
    )
    assert ours["loss"] == pytest.approx(-logits.log_softmax(-1)[0, 0].item(), abs=1e-5)


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama", "roberta", "gemma3", "qwen3_moe"])
@pytest.mark.parametrize("lora", [[], ["--lora-rank=2"]])
def test_a_classifier_predicts_in_transformers_what_eval_does(family, lora, tmp_path):
    labels = ["no", "yes", "maybe"]
    config = transformers.AutoConfig.from_pretrained(FAMILIES / family, initializer_range=0.3)
    config.pad_token_id = config.eos_token_id = 2
    config.id2label, config.label2id = dict(enumerate(labels)), {n: i for i, n in enumerate(labels)}
    torch.manual_seed(0)
    base = tmp_path / "base"
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    torch.nn.init.normal_(model.get_input_embeddings().weight)  # No row of zeros, whose logits tie.
    model.save_pretrained(base)
    rows = [[5 + n, 2, 9 + n, *[2] * (n % 3)] for n in range(12)] + [[2, 2]]
    records = [{"input_ids": ids, "label": labels[ids[0] % 2]} for ids in rows]
    data = write_lines(tmp_path / "data.jsonl", records)
    recipe = ["--model", base, "--task=classify", "--data", data, "--labels=maybe,no,yes"]

    def assert_alike(ours, folder):
        theirs = classified(folder, records)
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-5)

    assert_alike(lockstep(1, "eval", *recipe)[0], base)
    run, export = tmp_path / "run", tmp_path / "export"
    train = ["train", *recipe, *lora, "--lr=0.01", "--eval-data", data]
    sharded = lockstep(2, *train, "--zero=3", "--out", run)
    assert sharded[-1]["digest"] == lockstep(1, *train, "--out", tmp_path / "plain")[-1]["digest"]
    lockstep(1, "export", run, *["--merge"] * len(lora), "--out", export)
    for folder in (export, run / "model"):
        assert_alike(json.loads((run / "eval.jsonl").read_text()), folder)
    reordered = ["--task=classify", "--data", data, "--labels=yes,maybe,no"]
    assert_alike(lockstep(1, "eval", "--model", run / "model", *reordered)[0], export)
