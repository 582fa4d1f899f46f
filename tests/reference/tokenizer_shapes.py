"""Tokenizer folders in the shapes of model families whose own files are not free to download."""

import base64
import io
import json
import random
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import sentencepiece
from tiktoken_ext import openai_public
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.tokenization_utils_base import generate_merges

SPACE = "\u2581"
END = "<|endoftext|>"
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Qwen3.5's words keep their combining marks. Those of gpt-oss and Phi-4-mini end before a capital.
MARKED_WORDS = (
    WORDS.replace("DIGITS", "")
    .replace(r"?\p{L}+", r"?[\p{L}\p{M}]+")
    .replace(r"\s\p{L}", r"\s\p{L}\p{M}")
)
FRAGMENTS = [
    *["the", " the", " Ranks", "SHARD", " gradient", "unaffable", "don't", "'LL", " I'm", "x" * 99],
    *[" ", " ", "  ", "     ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000", "\u2028", "\x85"],
    *["1", "42", "12345", "3.14", "\u0663\u00bd", ".", "?!", " , ", "##", "_", "<", "<|", "[", "]"],
    *["def f(x):\n    return x**2", "a[i]+=b->c;", "</div>", "\\n", "$\\frac{1}{2}$", "<0x41>"],
    *["\u8bad\u7ec3", "\u6a21\u578b\u3002", "\uff0c", "\U00020bb7", "\u3053\u3093\u30cb\u30c1"],
    *["\U0001f642", "\U0001f468\u200d\U0001f469\u200d\U0001f467", "\u2764\ufe0f", "\U0001fae8"],
    *["\u00e9", "e\u0301", "\u0323\u0302", "\u1112\u1161\u11ab", "\ud55c", "\u212b", "\ufb01"],
    *["\u0130\u00df", "\u039f\u03a3", "\u041c\u0438\u0440", "\u0928\u093f", "\u0e19\u0e49\u0e33"],
    *["\x00", "\x7f", "\u00ad", "\ufeff", "\ufffd", "\ue000", "\u017f", SPACE],
]


def random_texts(count: int, seed: int, extra: list[str]) -> list[str]:
    generator = random.Random(seed)
    fragments = FRAGMENTS + extra
    return ["".join(generator.choices(fragments, k=generator.randrange(16))) for _ in range(count)]


def corpus() -> list[str]:
    """It lacks the rarer characters, which then need a fallback."""
    english = (Path(__file__).parents[2] / "LICENSE").read_text().splitlines()
    return english + [text for text in random_texts(600, 0, []) if max(text or " ") < "\ua000"]


def write_settings(folder: Path, model_type: str, kind: str | None, **settings: object) -> None:
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind, **settings}))


def byte_level(
    digits: str | None,
    special: list[str],
    whole_words: bool = False,
    size: int = 1500,
    split: pre_tokenizers.Split | None = None,
) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=whole_words))
    if digits is not None:
        split = pre_tokenizers.Split(Regex(WORDS.replace("DIGITS", digits)), "isolated")
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=split is None)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([last] if split is None else [split, last])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus(), trainer)
    tokenizer.add_special_tokens(special)
    return tokenizer


def starting_with(tokenizer: Tokenizer, token: str) -> processors.TemplateProcessing:
    ids = [(token, tokenizer.token_to_id(token))]
    return processors.TemplateProcessing(f"{token} $A", f"{token} $A {token}:1 $B:1", ids)


def llama3(folder: Path) -> None:
    tokenizer = byte_level("{1,3}", ["<|begin|>", "<|head|>", "<|eot|>"], whole_words=True)
    start = starting_with(tokenizer, "<|begin|>")
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), start])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_settings(
        folder, "llama", "PreTrainedTokenizerFast", bos_token="<|begin|>", eos_token="<|eot|>"
    )


def qwen(folder: Path) -> None:
    tokenizer = byte_level("", [END, "<|im_start|>", "<|im_end|>"])
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in ("<think>", "</think>")])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    tokenizer.model.save(str(folder))
    added = json.loads(tokenizer.to_str())["added_tokens"]
    by_id = {token.pop("id"): token for token in added}
    write_settings(
        folder, "qwen2", "Qwen2Tokenizer", eos_token="<|im_end|>", added_tokens_decoder=by_id
    )


def qwen3_5(folder: Path) -> None:
    """Its settings name no class, so the model's type chooses one."""
    split = pre_tokenizers.Split(Regex(MARKED_WORDS), "isolated")
    tokenizer = byte_level(None, [END], split=split)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    tokenizer.model.save(str(folder))
    (folder / "added_tokens.json").write_text(json.dumps({END: tokenizer.token_to_id(END)}))
    write_settings(folder, "qwen3_5", None)


def phi4_mini(folder: Path) -> None:
    """gpt-oss has the same pattern. For this type of model, transformers ignores the class."""
    with mock.patch.object(openai_public, "load_tiktoken_bpe"):
        words = openai_public.o200k_base()["pat_str"]
    split = pre_tokenizers.Split(Regex(words), "removed", invert=True)
    tokenizer = byte_level(None, [END], split=split)
    names = ["<|user|>", "<|assistant|>", "<|end|>"]
    tokenizer.add_special_tokens([AddedToken(name, rstrip=True) for name in names])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_settings(folder, "phi3", "GPT2Tokenizer", bos_token=END, eos_token=END, unk_token=END)


def olmo(folder: Path) -> None:
    tokenizer = byte_level(None, ["<|padding|>", END])
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens([" " * count for count in range(8, 1, -1)] + ["|||IP|||"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_settings(folder, "olmo", "GPTNeoXTokenizer", bos_token=None, unk_token=None)


def opt(folder: Path, size: int = 1500) -> None:
    byte_level(None, [], size=size).model.save(str(folder))
    vocabulary = json.loads((folder / "vocab.json").read_text())
    vocabulary |= {name: len(vocabulary) + i for i, name in enumerate(["</s>", "<pad>"])}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "added_tokens.json").write_text(json.dumps({"<note>": len(vocabulary)}))
    end = {"content": "</s>", "normalized": True}
    roles = {"bos_token": end, "eos_token": end, "unk_token": end, "pad_token": "<pad>"}
    (folder / "special_tokens_map.json").write_text(json.dumps(roles))
    write_settings(folder, "opt", "GPT2Tokenizer", add_bos_token=True)


def train_pieces(lines: list[str], size: int, **others: object) -> bytes:
    """With the settings of Llama 2's tokenizer.model, and any others."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
        **others,
    )
    return model.getvalue()


def from_pieces(model: bytes) -> Tokenizer:
    """A SentencePiece model as transformers 4 converted it."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    vocabulary = {processor.id_to_piece(i): i for i in range(len(processor))}
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    tokenizer = Tokenizer(models.BPE(vocabulary, generate_merges(vocabulary), **options))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)]
    )
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.post_processor = starting_with(tokenizer, "<s>")
    return tokenizer


def metaspace(model_type: str, size: int = 1200) -> Callable[[Path], None]:
    def write(folder: Path) -> None:
        model = train_pieces(corpus(), size)
        tokenizer = from_pieces(model)
        if model_type == "mistral":
            tokenizer.normalizer = None
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        if model_type == "phi3":
            names = ["<|user|>", "<|assistant|>", "<|system|>", "<|end|>"]
            tokenizer.add_special_tokens([AddedToken(name, rstrip=True) for name in names])
        (folder / "tokenizer.model").write_bytes(model)
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
        write_settings(folder, model_type, "LlamaTokenizer", add_bos_token=True, **roles)

    return write


def gemma(folder: Path) -> None:
    """Runs of line ends and of spaces are added tokens, and no space is put before a text."""
    runs = [sign * count for sign in ("\n", SPACE) for count in (2, 3, 4)]
    turns = ["<start_of_turn>", "<end_of_turn>"]
    symbols = ["<mask>", *turns, "\n", *runs]
    model = train_pieces(
        corpus(), 1200, add_dummy_prefix=False, user_defined_symbols=symbols,
        pad_id=0, eos_id=1, bos_id=2, unk_id=3, eos_piece="<eos>", bos_piece="<bos>",
    )  # fmt: skip
    tokenizer = Tokenizer(from_pieces(model).model)
    tokenizer.normalizer = normalizers.Replace(" ", SPACE)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(["<pad>", "<eos>", "<bos>", "<unk>", *turns, "<image>"])
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in ("<mask>", "\n", *runs)])
    tokenizer.post_processor = starting_with(tokenizer, "<bos>")
    (folder / "tokenizer.model").write_bytes(model)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    image = {"image_token": "<image>"}
    write_settings(
        folder, "gemma3", "GemmaTokenizer", add_bos_token=True, extra_special_tokens=image
    )


def ranks(size: int = 1500) -> dict[bytes, int]:
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    vocabulary = byte_level("{1,3}", [], size=size).get_vocab()
    return {bytes(map(byte_of.__getitem__, token)): rank for token, rank in vocabulary.items()}


def write_ranks(path: Path, tokens: dict[bytes, int]) -> None:
    lines = [f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in tokens.items()]
    path.write_text("".join(lines))


SHAPES: dict[str, Callable[[Path], None]] = {
    "llama3": llama3,
    "qwen": qwen,
    "qwen3_5": qwen3_5,
    "phi4-mini": phi4_mini,
    "olmo": olmo,
    "opt": opt,
    "llama2": metaspace("llama"),
    "mistral": metaspace("mistral"),
    "mixtral": metaspace("mixtral"),
    "phi3": metaspace("phi3"),
    "gemma": gemma,
}
