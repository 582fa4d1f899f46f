"""The models and rows that Lockstep and the peers both read, each made when it is first needed."""

import json
import os
import sys
from argparse import Namespace
from functools import cached_property
from itertools import product
from pathlib import Path

from runs import HERE, Line, write_rows

from versus.launch import Failure, Options, arguments, read_lines

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEACHER = "HuggingFaceTB/SmolLM2-360M-Instruct"
ENCODER = "google-bert/bert-base-cased"
TINY = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16}
TINY |= {"num_attention_heads": 3, "num_key_value_heads": 1}
TINY_LENGTH_DIVISOR = 16


class Inputs:
    def __init__(self, options: Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder

    def lockstep(self, command: str, **options: object) -> list[Line]:
        program = [str(self.options.program), command]
        return read_lines([*program, *arguments(options)], self.options.patience)

    def length(self, tokens: int) -> int:
        return tokens // TINY_LENGTH_DIVISOR if self.options.tiny else tokens

    def write(self, name: str, rows: list[Line]) -> Path:
        path = self.folder / f"{name}.jsonl"
        lines = [{key: row[key] for key in row if key != "arrival"} for row in rows]
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return path

    def reshaped(self, name: str, model: Path, changes: Options) -> Path:
        """A folder with the model's tokenizer and a changed config, and no weights."""
        folder = self.folder / f"{name}-shape"
        folder.mkdir(exist_ok=True)
        for file in (*model.glob("*.json"), *model.glob("*.txt")):
            (folder / file.name).write_bytes(file.read_bytes())
        config = json.loads((model / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))
        return folder

    def initial(self, name: str, model: Path, **options: object) -> Path:
        """What Lockstep starts from, with whatever it draws at random, as a folder for both."""
        if not any(model.glob("*.safetensors")):
            options["init"] = "random"
        options.setdefault("data", self.write("pair", [{"input_ids": [3, 4]}]))
        unchanged = {"lr": 0, "steps": 1, "global_batch": 1, "export_dtype": "fp32"}
        options["save_every"] = "never"
        self.lockstep("train", model=model, out=self.folder / name, **unchanged, **options)
        os.sync()
        return self.folder / name / "model"

    def sized(self, name: str, model: Path) -> Path:
        return self.reshaped(name, model, TINY) if self.options.tiny else model

    def download(self, name: str) -> Path:
        from huggingface_hub import snapshot_download

        weights = [] if self.options.tiny else ["model.safetensors"]
        try:
            return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", *weights]))
        except OSError as error:
            raise Failure(f"cannot download {name}: {error}") from error

    @cached_property
    def shape(self) -> Path:
        return self.sized("decoder", self.options.shape)

    @cached_property
    def decoder(self) -> Path:
        return self.initial("decoder", self.shape)

    def of_family(self, name: str) -> Path:
        """Of the shape in the folder `name` beside the benchmark."""
        return self.initial(name, self.sized(name, HERE / name))

    @cached_property
    def adapter(self) -> Path:
        return self.initial("adapter", self.decoder, lora_rank=16, lora_alpha=32)

    @cached_property
    def chat_model(self) -> Path:
        return self.initial("chat", self.sized("chat", self.download(CHAT_MODEL)))

    @cached_property
    def teacher(self) -> Path:
        model = self.sized("teacher", self.download(TEACHER))
        # With the student's seed, a tiny teacher would be the student.
        return self.initial("teacher", model, seed=1) if self.options.tiny else model

    @cached_property
    def classifier(self) -> Path:
        model = self.sized("encoder", self.download(ENCODER))
        return self.initial("encoder", model, task="classify", data=self.named("mrpc"))

    def named(self, option: str) -> Path:
        path: Path | None = getattr(self.options, option)
        if path is None:
            raise Failure(f"it needs --{option}")
        return path

    def random_rows(self, model: Path, count: int, length: int) -> Path:
        path = self.folder / f"random-{count}x{length}-{model.parent.name}.jsonl"
        return write_rows(path, model, count, length)

    def gsm8k(self, count: int) -> Path:
        fields = {"prompt_field": "question", "response_field": "answer"}
        source = {"data": self.named("gsm8k"), "model": self.chat_model}
        return self.write("gsm8k", self.lockstep("prepare", **source, **fields, show=count))

    def gsm8k_pairs(self, count: int) -> Path:
        words = [sys.executable, HERE.parent / "recipes/gsm8k_pairs.py", self.named("gsm8k")]
        pairs = read_lines([*map(str, words), f"--count={count}"], self.options.patience)
        return self.write("pairs", pairs)

    def mrpc(self, count: int, length: int) -> Path:
        source = {"data": self.named("mrpc"), "model": self.classifier}
        rows = self.lockstep("prepare", **source, task="classify", seq_len=length, show=count)
        return self.write("mrpc", rows)

    def prompts(self, count: int) -> Path:
        """Of unequal lengths, and asking for long answers."""
        heroes = ("a fox", "an old lighthouse keeper", "two sisters who build a boat", "a robot")
        places = ("in Lisbon", "on the night train to the north", "at sea")
        texts = [f"{hero} {place}" for place, hero in product(places, heroes)]
        asked = (
            f"Write chapter {n + 1} of a story about {texts[n % len(texts)]}." for n in range(count)
        )
        return self.write("prompts", [{"prompt": text} for text in asked])
