"""Small tokenizers in every format and with every step, and what their peers make of text."""

import json
import random
from pathlib import Path

import tiktoken
import tokenizer_shapes as shapes
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

SPLITS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
METASPACE = {"type": "Metaspace", "replacement": shapes.SPACE}
FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
STEPS = {
    "normalizer": [
        *({"type": name} for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents")),
        {"type": "Strip", "strip_left": True, "strip_right": True},
        {"type": "Prepend", "prepend": shapes.SPACE},
        {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": "_"},
    ],
    "pre_tokenizer": [
        *({"type": name} for name in ("Whitespace", "WhitespaceSplit", "Punctuation")),
        {"type": "Digits", "individual_digits": False},
        *(METASPACE | {"prepend_scheme": scheme} for scheme in ("always", "first", "never")),
        *(
            {"type": "Split", "pattern": {"Regex": "[ e]"}, "behavior": rule, "invert": inverts}
            for rule in SPLITS
            for inverts in (False, True)
        ),
    ],
    "decoder": [METASPACE, {"type": "Strip", "content": " ", "start": 2, "stop": 0}],
    "added_tokens": [[FLAGS | {"id": 0, "content": "<s>", flag: True}] for flag in FLAGS],
}


def write_cases(path: Path, cases: list[dict]) -> None:
    path.write_text("".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases))


def short_texts(count: int, extra: list[str]) -> list[str]:
    return [text[:30] for text in shapes.random_texts(count, seed=7, extra=extra * 3)]


def write_steps(folder: Path) -> None:
    """The base merges across every boundary, so that each cut shows in the ids."""
    base = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    texts = [
        "  The  bee's 12 <s> e\u0301,, \u00e9\ufb01 a<s>b  ",
        "<s>the <S>",
        *short_texts(4, []),
    ]
    options = {"special_tokens": ["<s>", "<unk>"], "initial_alphabet": [shapes.SPACE, "_"]}
    base.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=160, **options))
    base.save(str(folder / "steps.json"), pretty=False)
    cases = []
    for change in ({stage: step} for stage, steps in STEPS.items() for step in steps):
        tokenizer = Tokenizer.from_str(json.dumps(json.loads(base.to_str()) | change))
        ids = [tokenizer.encode(text).ids for text in texts]
        cases.append({"change": change, "ids": ids, "decoded": tokenizer.decode(ids[0], False)})
    write_cases(folder / "steps-cases.jsonl", [{"texts": texts}, *cases])


def write_word_list(folder: Path) -> None:
    tokenizer = Tokenizer(models.WordPiece())
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    trainer = trainers.WordPieceTrainer(vocab_size=300, special_tokens=special)
    tokenizer.train_from_iterator(shapes.corpus(), trainer)
    tokenizer.model.save(str(folder))
    shapes.write_settings(folder, "bert", "BertTokenizer", clean_up_tokenization_spaces=True)


def write_pieces(folder: Path) -> None:
    (folder / "tokenizer.model").write_bytes(shapes.train_pieces(shapes.corpus(), 440))
    shapes.write_settings(folder, "llama", "LlamaTokenizer", add_bos_token=True)


def folder_cases(folder: Path) -> list[dict]:
    peer = transformers.AutoTokenizer.from_pretrained(folder)
    cases = []
    for text in short_texts(20, sorted(peer.get_added_vocab())):
        ids = peer(text, split_special_tokens=False)["input_ids"]
        plain = peer(text, split_special_tokens=True)["input_ids"]
        # Shuffled bytes are seldom valid UTF-8.
        mixed = random.Random(0).sample(ids, len(ids))[:8]
        cases.append({"text": text, "ids": ids, "plain_ids": plain, "mixed": mixed})
        cases[-1]["decoded"] = peer.decode(mixed)
    return cases


def write_ranks(folder: Path) -> None:
    ranks = shapes.ranks(320)
    shapes.write_ranks(folder / "cl100k_base.tiktoken", ranks)
    special = {shapes.END: 100257, "<|end|>": 100266, "<|endofprompt|>": 100276}
    words = shapes.WORDS.replace("DIGITS", "{1,3}")
    peer = tiktoken.Encoding("small", pat_str=words, mergeable_ranks=ranks, special_tokens=special)
    cases = []
    for text in short_texts(20, list(special)):
        ids = peer.encode(text, allowed_special="all")
        cases.append({"text": text, "ids": ids, "plain_ids": peer.encode_ordinary(text)})
        cases[-1] |= {"mixed": ids[1:9], "decoded": peer.decode(ids[1:9])}
    write_cases(folder.with_name("tiktoken-cases.jsonl"), cases)


def write(folder: Path) -> None:
    write_steps(folder)
    writers = {
        "merges": lambda target: shapes.opt(target, size=320),
        "metaspace": shapes.metaspace("phi3", size=440),
        "sentencepiece": write_pieces,
        "wordpiece": write_word_list,
    }
    for name, write_folder in writers.items():
        (folder / name).mkdir()
        write_folder(folder / name)
        write_cases(folder / f"{name}-cases.jsonl", folder_cases(folder / name))
    (folder / "metaspace/tokenizer.model").unlink()
    (folder / "tiktoken").mkdir()
    write_ranks(folder / "tiktoken")
