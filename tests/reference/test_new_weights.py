"""Added tokens, new poolers and lists of ranks, against transformers and PEFT."""

import base64
import json
import shutil
import unicodedata

import as_a_user
import peer
import peft
import pytest
import tiktoken
import tokenizer_shapes as shapes
import torch
import transformers
from safetensors.torch import load_file
from test_exports import CHATML, CHATS, FAMILIES, in_transformers_4
from test_live import ROOT, lockstep, write_lines

FIXTURES = ROOT / "tests/fixtures"
ADDED = ["<|im_start|>", "<|im_end|>"]
RECIPE = peer.Recipe(global_batch=3, micro_batch=2, steps=4, lr=3e-3)
WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|" + WORDS


def copy_of(name):
    def write(folder):
        for file in (FIXTURES / name).iterdir():
            if file.suffix not in (".safetensors", ".jinja") and "generation" not in file.name:
                shutil.copy(file, folder)

    return write


def write_tekken(folder):
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(token).decode()}
        for token, rank in sorted(shapes.ranks(500).items(), key=lambda entry: entry[1])
    ]
    sizes = {"default_vocab_size": 480, "default_num_special_tokens": 30}
    config = {"pattern": WORDS, "version": "v3", **sizes}
    (folder / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab}))


def write_qwen(folder):
    shapes.write_ranks(folder / "qwen.tiktoken", shapes.ranks(500))


# The family, its tokenizer, the number of its tokens, and the rows of its tables.
BASES = {
    "tied": ("gpt2", copy_of("tied"), 397, 397),
    "untied": ("llama", copy_of("tied"), 397, 397),
    "spare-rows": ("olmo2", copy_of("tied"), 397, 416),
    "merges": ("opt", copy_of("text/merges"), 323, 324),
    "sentencepiece": ("llama", copy_of("text/sentencepiece"), 440, 440),
    "tekken": ("mistral", write_tekken, 480, 480),
    "known-tokens": ("qwen2", write_qwen, 708, 720),
}


def write_base(name, folder):
    family, write_tokenizer, _, rows = BASES[name]
    folder.mkdir()
    write_tokenizer(folder)
    config = transformers.AutoConfig.from_pretrained(FAMILIES / family)
    config.vocab_size, config.eos_token_id = rows, 1
    for rate in ("attn_pdrop", "embd_pdrop", "resid_pdrop", "dropout", "attention_dropout"):
        setattr(config, rate, 0.0)
    if name == "untied":
        config.tie_word_embeddings = False
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).float()
    with torch.no_grad():  # Or else the mean would be next to nothing.
        for table in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
            table += 0.05 * torch.randn(table.shape[1])
    model.save_pretrained(folder)
    return folder


def grown_in_transformers(base, known):
    model = peer.load(base)
    size = known + len(ADDED)
    if size > model.config.vocab_size:
        model.resize_token_embeddings(size)
    with torch.no_grad():
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            layer.weight[known:size] = layer.weight[:known].mean(0)
    return model


def train_on_chats(name, folder, *options):
    base = write_base(name, folder / "base")
    data = write_lines(folder / "chats.jsonl", [{"messages": chat} for chat in CHATS])
    recipe = ["--model", base, "--data", data, "--template", CHATML, "--add-tokens", *ADDED]
    recipe += ["--threads=1", "--close-chats=never"]
    run = ["--eval-data", data, "--out", folder / "run"]
    steps = lockstep(1, "train", *recipe, *RECIPE.options(), *options, *run)
    rows = lockstep(1, "prepare", *recipe, "--show=9")
    loss = json.loads((folder / "run/eval.jsonl").read_text())["loss"]
    return {
        "base": base,
        "export": folder / "run/model",
        "steps": steps,
        "rows": rows,
        "loss": loss,
    }


def assert_same_steps(run, model):
    for ours, theirs in zip(run["steps"], peer.train(model, run["rows"], RECIPE), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], abs=1e-4)
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=1e-4)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {name: train_on_chats(name, tmp_path_factory.mktemp(name)) for name in BASES}


@pytest.mark.parametrize("name", BASES)
def test_training_follows_resize_token_embeddings(runs, name):
    run, known = runs[name], BASES[name][2]
    is_known = name == "known-tokens"
    model = peer.load(run["base"]) if is_known else grown_in_transformers(run["base"], known)
    assert run["rows"][0]["input_ids"][0] == (501 if is_known else known)
    assert_same_steps(run, model)


def test_exports_load_with_no_option(runs):
    jobs = [(str(run["export"]), CHATS, 0) for run in runs.values()]
    for results in (map(as_a_user.result_or_error, jobs), in_transformers_4(jobs)):
        for (name, run), theirs in zip(runs.items(), results, strict=True):
            assert "error" not in theirs, name
            assert theirs["loss"] == pytest.approx(run["loss"], abs=1e-5), name
            assert theirs["end"] == run["rows"][0]["input_ids"][0] + 1, name


@pytest.mark.parametrize("name", ["tied", "untied", "spare-rows"])
def test_adapters_hold_the_new_rows(name, tmp_path):
    run = train_on_chats(name, tmp_path, "--lora-rank=2")
    loaded = peft.AutoPeftModelForCausalLM.from_pretrained(run["export"])
    assert peer.evaluate(loaded, run["rows"]) == pytest.approx(run["loss"], abs=1e-5)
    assert run["steps"][0]["loss"] == pytest.approx(
        peer.evaluate(grown_in_transformers(run["base"], 397), run["rows"]), abs=1e-5
    )
    lockstep(1, "export", tmp_path / "run", "--merge", "--out", tmp_path / "merged")
    # transformers' own loader of adapters never grows a table.
    for folder in [tmp_path / "merged", *[run["export"]] * (name == "spare-rows")]:
        theirs = as_a_user.try_export(folder, CHATS, 0)
        assert theirs["loss"] == pytest.approx(run["loss"], abs=1e-5)


@pytest.mark.parametrize("kind", ["BertForMaskedLM", "BertForTokenClassification"])
def test_a_bert_without_a_pooler_learns_added_tokens(kind, tmp_path):
    base = tmp_path / "base"
    shutil.copytree(FIXTURES / "text/wordpiece", base)
    size = len(transformers.AutoTokenizer.from_pretrained(base))
    config = transformers.AutoConfig.from_pretrained(FAMILIES / "bert", vocab_size=size)
    torch.manual_seed(0)
    getattr(transformers, kind)(config).save_pretrained(base)
    texts = ["the [E1] work", "a license [E2]", "[E1] you [E2]", "any"]
    records = [{"text": text, "label": number % 2} for number, text in enumerate(texts)]
    data = write_lines(tmp_path / "data.jsonl", records)
    recipe = ["--model", base, "--task=classify", "--add-tokens=[E1],[E2]", "--lr=0.01"]
    recipe += ["--steps=5", "--data", data, "--eval-data", data, "--threads=1"]

    def assert_logged_loss(model, run):
        batch = transformers.AutoTokenizer.from_pretrained(run / "model")(texts, padding=True)
        assert size + 1 in batch["input_ids"][1]
        loss = model(**batch.convert_to_tensors("pt"), labels=torch.tensor([0, 1, 0, 1])).loss
        logged = json.loads((run / "eval.jsonl").read_text())["loss"]
        assert loss.item() == pytest.approx(logged, abs=1e-5)
        [again] = lockstep(1, "eval", "--model", run / "model", "--data", data, "--task=classify")
        assert again["loss"] == logged

    classifier = transformers.AutoModelForSequenceClassification
    full, lora = tmp_path / "full", tmp_path / "lora"
    lockstep(1, "train", *recipe, "--out", full)
    assert_logged_loss(classifier.from_pretrained(full / "model"), full)

    lockstep(1, "train", *recipe, "--lora-rank=2", "--out", lora)
    saved = load_file(lora / "model/adapter_model.safetensors")
    assert saved["base_model.model.bert.pooler.dense.bias"].abs().min() > 0
    assert_logged_loss(
        peft.AutoPeftModelForSequenceClassification.from_pretrained(lora / "model"), lora
    )
    lockstep(1, "export", lora, "--merge", "--out", tmp_path / "merged")
    assert_logged_loss(classifier.from_pretrained(tmp_path / "merged"), lora)


@pytest.mark.parametrize(
    ("name", "words", "first", "count"),
    [("tekken", WORDS, 30, 450), ("known-tokens", QWEN_WORDS, 0, 500)],
    ids=["tekken", "qwen"],
)
def test_lists_of_ranks_against_tiktoken(name, words, first, count, tmp_path):
    base, run = write_base(name, tmp_path / "base"), tmp_path / "run"
    ranks = {token: rank for token, rank in shapes.ranks(500).items() if rank < count}
    encoding = tiktoken.Encoding(name, pat_str=words, mergeable_ranks=ranks, special_tokens={})
    texts = [text for text in shapes.random_texts(300, seed=5, extra=[]) if text.strip()]
    data = write_lines(tmp_path / "texts.jsonl", [{"text": text} for text in texts])
    rows = lockstep(1, "prepare", "--model", base, "--data", data, "--show=300", "--seq-len=2048")
    lockstep(1, "train", "--model", base, "--data", data, "--steps=1", "--out", run)
    exported = transformers.AutoTokenizer.from_pretrained(run / "model")
    for text, row in zip(texts, rows, strict=True):
        normal = text if name == "tekken" else unicodedata.normalize("NFC", text)
        wanted = [1] * (name == "tekken") + [first + rank for rank in encoding.encode(normal)]
        assert row["input_ids"][:-1] == wanted == exported(text)["input_ids"]
