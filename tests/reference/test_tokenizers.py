"""Tokenizers, chat templates and scores against transformers, SentencePiece, tiktoken and ROUGE."""

import functools
import json
import os
import random
import shutil
import sys
import unicodedata
from pathlib import Path

import pytest
import sentencepiece
import tiktoken
import tokenizer_shapes as shapes
import transformers
from huggingface_hub import snapshot_download
from rouge_score.rouge_scorer import RougeScorer
from tiktoken_ext import openai_public

sys.path.append(str(Path(__file__).parents[2] / "jobs/benchmark"))
from text_encoder import TextEncoder

REAL = {
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "pythia": "EleutherAI/pythia-70m",
    "bert-cased": "google-bert/bert-base-cased",
    "bert-uncased": "google-bert/bert-base-uncased",
    "bert-multilingual": "google-bert/bert-base-multilingual-cased",
    "t5": "google-t5/t5-small",
}
# "-bare" leaves out tokenizer.json, so that the older files are read.
BARE = [f"{name}-bare" for name in ("gpt2", "roberta", "bert-uncased", "qwen", "qwen3_5", "llama2")]
NAMES = [*(name for name in REAL if name != "t5"), *shapes.SHAPES, *BARE]
COUNT = int(os.environ.get("SEEDED_STRINGS", "2000"))


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @functools.cache
    def make(name):
        if name in REAL:
            wanted = ["config.json", "*token*.json", "vocab.*", "merges.txt", "*.model"]
            return Path(snapshot_download(REAL[name], allow_patterns=wanted, ignore_patterns="*/*"))
        folder = tmp_path_factory.mktemp(name)
        if name in shapes.SHAPES:
            shapes.SHAPES[name](folder)
        else:
            left_out = shutil.ignore_patterns("tokenizer.json", "*.safetensors", "*.bin")
            shutil.copytree(make(name[:-5]), folder, ignore=left_out, dirs_exist_ok=True)
        return folder

    return make


@functools.cache
def peer_of(name, folder):
    # AutoTokenizer would drop the Digits step that SmolLM2's tokenizer.json has.
    kind = transformers.PreTrainedTokenizerFast if name == "smollm2" else transformers.AutoTokenizer
    return kind.from_pretrained(folder)


def assert_same(inputs, ours, theirs):
    differing = [row for row in zip(inputs, ours, theirs, strict=True) if row[1] != row[2]]
    assert not differing, (
        f"{len(differing)} differ, such as {min(differing, key=lambda row: len(str(row)))!a}"
    )


def encoded(peer, texts, **options):
    return peer(texts, return_attention_mask=False, verbose=False, **options)["input_ids"]


@pytest.mark.parametrize("name", NAMES)
def test_seeded_strings(folder_of, name):
    folder = folder_of(name)
    # Qwen3.5's class reads no vocab.json.
    peer = peer_of(name, folder_of("qwen3_5") if name == "qwen3_5-bare" else folder)
    texts = shapes.random_texts(COUNT, seed=1, extra=list(peer.get_added_vocab())[:12])
    parsing, plain = TextEncoder(folder, parses_special=True), TextEncoder(folder)
    ids = encoded(peer, texts)
    assert_same(texts, parsing.ask("encode", texts), ids)
    some = texts[: COUNT // 4]
    assert_same(some, plain.ask("encode", some), encoded(peer, some, split_special_tokens=True))

    generator = random.Random(2)
    rows = ids[:100] + [generator.choices(range(min(len(peer), 600)), k=6) for _ in range(100)]
    for skips in (False, True):
        wanted = [peer.decode(row, skip_special_tokens=skips) for row in rows]
        assert_same(rows, plain.ask("decode", ([row, skips] for row in rows)), wanted)

    pairs = [
        [a or "a", b or "b", generator.randrange(8, 60)]
        for a, b in zip(texts[:100], texts[100:200], strict=True)
    ]
    options = {"truncation": True, "return_token_type_ids": True, "split_special_tokens": False}
    wanted = [peer(a, b, max_length=length, **options) for a, b, length in pairs]
    wanted = [
        {"input_ids": row["input_ids"], "first_length": row["token_type_ids"].count(0)}
        for row in wanted
    ]
    assert_same(pairs, parsing.ask("pair", pairs), wanted)


@pytest.mark.parametrize("name", ["gpt2", "llama2"])
def test_one_long_word(folder_of, name):
    letters = [*filter(str.isalpha, "".join(shapes.corpus()))]
    word = "".join((letters * 100)[:100_000])
    wanted = encoded(peer_of(name, folder_of(name)), [word])
    assert TextEncoder(folder_of(name)).ask("encode", [word]) == wanted


def test_bert_on_every_mark_and_sign(folder_of):
    folder = folder_of("bert-uncased")
    kinds = {chr(code): unicodedata.category(chr(code)) for code in range(0x20000)}
    texts = [
        f"a{sign}a" for sign, kind in kinds.items() if kind[0] in "MPZ" or kind in ("Cc", "Cf")
    ]
    wanted = encoded(peer_of("bert-uncased", folder), texts)
    assert_same(texts, TextEncoder(folder).ask("encode", texts), wanted)


def strings_in(value):
    if isinstance(value, str):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [text for item in items for text in strings_in(item)]


@pytest.mark.skipif("TEXT_FOLDER" not in os.environ, reason="set TEXT_FOLDER to a folder of data")
@pytest.mark.parametrize("name", NAMES)
def test_every_file_of_a_folder(folder_of, name):
    encoder = TextEncoder(folder_of(name), parses_special=True)
    paths = [path for path in sorted(Path(os.environ["TEXT_FOLDER"]).iterdir()) if path.is_file()]
    assert paths
    for path in paths:
        text = path.read_text(encoding="utf-8-sig")
        lines = [line for line in text.split("\n") if line]
        records = {".json": [text], ".jsonl": lines}.get(path.suffix)
        texts = strings_in([json.loads(record) for record in records]) if records else lines
        wanted = encoded(peer_of(name, folder_of(name)), texts, split_special_tokens=False)
        assert_same(texts, encoder.ask("encode", texts), wanted)


def test_a_unigram_model_against_sentencepiece(folder_of, tmp_path):
    shutil.copy(folder_of("t5") / "spiece.model", tmp_path / "tokenizer.model")
    peer = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    texts = shapes.random_texts(COUNT, seed=3, extra=[])
    assert_same(texts, TextEncoder(tmp_path).ask("encode", texts), peer.encode(texts))


def test_phi3_small_against_tiktoken(tmp_path, monkeypatch):
    ranks = shapes.ranks()
    shapes.write_ranks(tmp_path / "cl100k_base.tiktoken", ranks)
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks)
    options = openai_public.cl100k_base()
    options["special_tokens"] |= {"<|user|>": 100262, "<|end|>": 100266, "<|dummy_id_86|>": 100351}
    peer = tiktoken.Encoding(**options)
    texts = shapes.random_texts(COUNT, seed=4, extra=list(options["special_tokens"]))
    wanted = [peer.encode(text, allowed_special="all") for text in texts]
    assert_same(texts, TextEncoder(tmp_path, parses_special=True).ask("encode", texts), wanted)
    wanted = [peer.encode_ordinary(text) for text in texts]
    assert_same(texts, TextEncoder(tmp_path).ask("encode", texts), wanted)


def turns(opening, closing, content="m.content", before="", after=""):
    """A template whose `generation` blocks tell transformers which text is an answer."""
    answer = "{% generation %}{{ " + f"{content} ~ {closing}" + " }}{% endgeneration %}"
    return (
        before + "{% for m in messages %}{{ " + opening + " }}{% if m.role == 'assistant' %}"
        + answer + "{% else %}{{ " + f"m.content ~ {closing}" + " }}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}{% set m = {'role': 'assistant'} %}{{ " + opening + " }}"
        "{% else %}" + after + "{% endif %}"
    )  # fmt: skip


# The first has prefixes for prompts. Each of the others writes a turn differently when it is last.
TEMPLATES = {
    "llama3": turns(
        r"'<|head|>' ~ m.role ~ '\n\n'", "eos_token", "m.content | trim", "{{ bos_token }}"
    ),
    "phi3": turns(
        r"'<|' ~ m.role ~ '|>\n'",
        r"'<|end|>\n'",
        after="{% generation %}{{ eos_token }}{% endgeneration %}",
    ),
    "qwen": turns(
        r"'<|im_start|>' ~ m.role ~ '\n'",
        r"'<|im_end|>\n'",
        r"('<think>\n\n</think>\n\n' if loop.last else '') ~ m.content.lstrip('\n')",
    ),
    "mistral": "{{ bos_token }}{% for m in messages if m.role != 'system' %}"
    "{% if m.role == 'user' %}[INST] {% if loop.revindex < 3 %}{{ messages[0].content }} "
    "{% endif %}{{ m.content }} [/INST]{% else %}"
    "{% generation %} {{ m.content | trim }}{{ eos_token }}{% endgeneration %}"
    "{% endif %}{% endfor %}",
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_answer_of_a_chat_is_a_target(folder_of, name, tmp_path):
    (tmp_path / "template").write_text(TEMPLATES[name])
    encoder = TextEncoder(folder_of(name), str(tmp_path / "template"))
    peer = peer_of(name, folder_of(name))
    options = {"chat_template": TEMPLATES[name], "split_special_tokens": False}
    # White space at the start of an answer would merge with the prompt's.
    texts = iter("A" + text for text in shapes.random_texts(400, seed=5, extra=[]))
    chats = [
        [
            {"role": role, "content": next(texts)}
            for role in ["system", *["user", "assistant"] * (1 + n % 3)]
        ]
        for n in range(60)
    ]

    def row_of(turns, teaches_all):
        row = peer.apply_chat_template(turns, return_assistant_tokens_mask=True, **options)
        prompt = peer.apply_chat_template(turns[:-1], add_generation_prompt=True, **options)
        start = 0 if teaches_all else len(prompt["input_ids"])
        pairs = enumerate(zip(row["input_ids"], row["assistant_masks"], strict=True))
        labels = [token if on and at >= start else -100 for at, (token, on) in pairs]
        return {"input_ids": row["input_ids"], "labels": labels}

    def rows_of(chat):
        if name in ("llama3", "phi3"):
            return [row_of(chat, True)]
        # The others rewrite earlier turns, so each answer has a row of its own.
        return [row_of(chat[:end], False) for end in range(3, len(chat) + 1, 2)]

    wanted = [rows_of(chat) for chat in chats]
    assert_same(chats, encoder.ask("chat", chats), wanted)
    prompts = [chat[:-1] for chat in chats]
    wanted = peer.apply_chat_template(prompts, add_generation_prompt=True, **options)["input_ids"]
    assert_same(prompts, encoder.ask("prompt", prompts), wanted)


def test_rouge_l_on_english(folder_of):
    lines = (Path(__file__).parents[2] / "LICENSE").read_text().splitlines()
    generator = random.Random(6)
    pairs = [[" ".join(generator.choices(lines, k=n % 4)) for _ in range(2)] for n in range(200)]
    wanted = [RougeScorer(["rougeL"]).score(*pair)["rougeL"].fmeasure for pair in pairs]
    assert_same(pairs, TextEncoder(folder_of("qwen")).ask("rouge_l", pairs), wanted)
