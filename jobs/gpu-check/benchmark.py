"""Trains real models' shapes on one GPU, and prints each figure as it is measured.

The targets are for an H100. The exit code is 1 if a measurement fails, not if a target is missed,
and 77 if the host lacks something that it needs.
"""

import argparse
import json
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
FIXTURES = Path(os.environ.get("LOCKSTEP_FIXTURES", HERE.parents[1] / "tests/fixtures"))
# Tokens a second that llmq publishes for one H100. It keeps bf16 optimizer state, all resident.
LLMQ = {"0.5b": 149_000, "1.5b": 59_000, "7b": 13_800}
RESIDENT = ["--offload-optimizer=none", "--offload-params=none"]

Line = dict[str, Any]


class SkippedError(Exception):
    """The host lacks something that a measurement needs."""


def show(name: str, value: float, target: str = "", is_met: bool = False) -> None:
    shown = f"{value:,.0f}" if value >= 1000 else f"{value:.3f}"
    verdict = f" (H100 target {target}: {'met' if is_met else 'missed'})" if target else ""
    print(f"figure: {name}: {shown} measured{verdict}", flush=True)


def show_at_least(name: str, value: float, target: float) -> None:
    show(name, value, f"at least {target:,}", value >= target)


def lines_of(command: list[str], count: int) -> list[Line]:
    """Ends the command after `count` lines of JSON, before it would export gigabytes."""
    print("$", *command, flush=True)
    lines: list[Line] = []
    text = ""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for text in process.stdout or []:
            print(text, end="", flush=True)
            if text.startswith("lockstep: self-test: "):
                print("figure: measured", text.removeprefix("lockstep: "), end="", flush=True)
            if text.startswith('{"'):
                lines.append(json.loads(text))
            if len(lines) == count:
                process.kill()
                return lines
    raise RuntimeError(f"it ended early, with code {process.returncode}, after: {text.strip()}")


def speed_of(steps: list[Line]) -> float:
    # The first step loads kernels, and PyTorch's compiles them.
    speeds: list[float] = [step["tokens"] / step["seconds"] for step in steps[1:]]
    return statistics.median(speeds)


class Benchmark:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.program = str(options.build / "bin/lockstep")
        self.tools: Path = options.build / "jobs/gpu-check"
        self.full_rows: list[int] = [options.length] * options.rows
        self.by_rows = f"--micro-batch={options.micro_batch}"

    def config(self, shape: str) -> Line:
        config: Line = json.loads((self.options.shapes / shape / "config.json").read_text())
        return config

    def recipe(self, config: Line, lengths: list[int]) -> list[str]:
        """The options that both trainers take. Every step is the whole of the data."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "config.json").write_text(json.dumps(config))
        generator = random.Random(0)
        rows = (generator.choices(range(config["vocab_size"]), k=length) for length in lengths)
        data = folder / "rows.jsonl"
        data.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))
        return [f"--model={folder}", f"--data={data}", "--lr=1e-4", "--steps=9"]

    def our_recipe(self, config: Line, lengths: list[int]) -> list[str]:
        sizes = [
            f"--global-batch={len(lengths)}",
            f"--seq-len={max(self.options.length, *lengths)}",
        ]
        return [*self.recipe(config, lengths), *sizes, "--init=random", "--precision=bf16"]

    def training(self, config: Line, lengths: list[int], *options: str) -> list[str]:
        run = [f"--out={tempfile.mkdtemp(dir=self.folder)}/run", "--save-every=never"]
        return ["train", *self.our_recipe(config, lengths), *options, *run, "--save-buffer=16M"]

    def speed(self, config: Line, *layout: str, steps: int = 3) -> float:
        training = self.training(config, self.full_rows, self.by_rows, *layout)
        return speed_of(lines_of([self.program, *training], steps))

    def resident(self) -> float:
        kept: Path = (self.options.kept or self.folder) / "resident-speed"
        if not kept.exists():
            kept.write_text(str(self.speed(self.config("0.5b"), *RESIDENT)))
        return float(kept.read_text())

    def self_test(self) -> None:
        """Every start tests the kernels. The steps after it must learn, with repeatable bits."""
        config = self.config("0.5b")
        lengths = self.full_rows[: 2 * self.options.micro_batch]
        first, second = (
            lines_of([self.program, *self.training(config, lengths, self.by_rows, layout)], 4)
            for layout in ("--recompute=none", "--recompute=full")
        )
        losses = [step["loss"] for step in first]
        print("figure: losses of the first steps, measured:", *(f"{x:.4f}" for x in losses))
        if not abs(losses[0] - math.log(config["vocab_size"])) < 2:
            raise RuntimeError("the first loss is far from that of a uniform guess")
        if not min(losses[1:]) < losses[0]:
            raise RuntimeError("the loss does not fall")
        if [step["digest"] for step in first] != [step["digest"] for step in second]:
            raise RuntimeError("a second run, with --recompute full, has other digests")

    def half_billion(self) -> None:
        show_at_least("0.5B tokens/s", self.resident(), LLMQ["0.5b"])

    def profile(self) -> None:
        training = self.training(self.config("0.5b"), self.full_rows, self.by_rows, *RESIDENT)
        subprocess.run([self.tools / "kernel_profile", *training], check=True)

    def one_and_a_half_billion(self) -> None:
        show_at_least("1.5B tokens/s", self.speed(self.config("1.5b")), LLMQ["1.5b"])

    def seven_billion(self) -> None:
        config, offload = self.config("7b"), "--offload-optimizer=host"
        whole = config["num_hidden_layers"]
        plan = [self.program, "plan", self.by_rows, offload, "--device-memory=72G"]
        for layers in range(whole, whole // 2, -2):
            # With room for two more, since a host whose memory is all pinned may stop answering.
            larger = config | {"num_hidden_layers": layers + 2}
            command = [*plan, *self.our_recipe(larger, self.full_rows)]
            fit = subprocess.run(command, capture_output=True, text=True, check=False)
            if fit.returncode == 0:
                break
            if "does not fit" not in fit.stderr:
                raise RuntimeError(fit.stderr.strip())
        else:
            raise SkippedError(f"the host's memory does not hold even {layers} of {whole} layers")
        speed = self.speed(config | {"num_hidden_layers": layers}, offload, steps=2)
        if layers == whole:
            show_at_least("7B tokens/s, offloaded", speed, LLMQ["7b"])
            return
        show(f"7B tokens/s, offloaded, with the {layers} of {whole} layers that fit", speed)
        print(
            f"figure: 7B tokens/s, offloaded: {speed * layers / whole:,.0f} modelled, in proportion"
            f" to the layers (H100 target at least {LLMQ['7b']:,})"
        )

    def offload(self) -> None:
        speed = self.speed(self.config("0.5b"), "--offload-optimizer=host")
        show("0.5B tokens/s, offloaded", speed)
        show_at_least("host offload against resident", speed / self.resident(), 0.9)

    def pytorch(self) -> None:
        if not all(find_spec(name) for name in ("torch", "transformers")):
            raise SkippedError("it needs PyTorch and transformers")
        ours = self.resident()
        peer = [sys.executable, str(HERE / "pytorch_compiled.py"), f"--device={self.options.peer}"]
        recipe = self.recipe(self.config("0.5b"), self.full_rows)
        theirs = speed_of(lines_of([*peer, *recipe, self.by_rows], 3))
        show("0.5B tokens/s with torch.compile", theirs)
        show_at_least("against torch.compile", ours / theirs, 1.1)

    def short_rows(self) -> None:
        generator, longest = random.Random(0), self.options.length
        lengths = [generator.randint(longest // 16, longest // 3) for _ in self.full_rows]
        tokens = self.options.micro_batch * longest
        for batch in (f"--micro-batch-tokens={tokens}", self.by_rows):
            steps = lines_of([self.program, *self.training(self.config("0.5b"), lengths, batch)], 3)
            show(f"0.5B tokens/s on short, unequal rows with {batch}", speed_of(steps))

    def long_row(self) -> None:
        """As many tokens as four micro-batches have, in one row."""
        chunk = self.options.micro_batch * self.options.length
        for name, chunk_tokens in (("whole", 0), ("in four chunks", chunk)):
            training = self.training(
                self.config("0.5b"), [4 * chunk], f"--chunk-tokens={chunk_tokens}"
            )
            steps = lines_of([self.program, *training], 2)
            show(f"0.5B tokens/s on a row of {4 * chunk:,} tokens, {name}", speed_of(steps))

    def recipes(self) -> None:
        """Other kinds of model and of training, in steps of four usual micro-batches."""
        rows = self.full_rows[: 4 * self.options.micro_batch]
        for name, shape, *options in (
            ("0.5B with LoRA", "0.5b", "--lora-rank=16"),
            ("1.5B with QLoRA", "1.5b", "--lora-rank=16", "--quantize=nf4"),
            ("Gemma 3", "../benchmark/gemma3"),
            ("the mixture", "../benchmark/mixture"),
            ("the DeltaNet", "../benchmark/deltanet"),
        ):
            training = self.training(self.config(shape), rows, self.by_rows, *options)
            show(f"tokens/s of {name}", speed_of(lines_of([self.program, *training], 4)))
        few = max(1, self.options.micro_batch // 8)
        training = self.training(self.config("0.5b"), rows, f"--micro-batch={few}")
        speed = speed_of(lines_of([self.program, *training], 4))
        show(f"tokens/s of 0.5B with {few * self.options.length:,} a micro-batch", speed)
        self.grpo()

    def grpo(self) -> None:
        """A random model seldom ends an answer, so nearly all have the most tokens."""
        prompts, group, tokens = self.options.micro_batch, 8, self.options.length // 8
        (self.folder / "config.json").write_text(json.dumps(self.config("0.5b")))
        for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
            shutil.copy(FIXTURES / "tied" / name, self.folder)
        data = self.folder / "prompts.jsonl"
        data.write_text(
            "".join(json.dumps({"prompt": f"Count from {i}."}) + "\n" for i in range(prompts))
        )
        command = [self.program, "train", "--task=grpo", f"--model={self.folder}", "--init=random"]
        command += [f"--data={data}", f"--global-batch={prompts}", f"--group-size={group}"]
        command += [f"--max-new-tokens={tokens}", f"--generate-batch={min(prompts * group, 256)}"]
        command += ["--reward=regex", "--reward-pattern=e", "--precision=bf16", "--steps=9"]
        command += [f"--out={self.folder}/run", "--save-every=never", "--save-buffer=16M"]
        step = lines_of(command, 2)[-1]
        show(
            "answers' tokens/s of 0.5B with GRPO",
            prompts * group * step["answer_tokens"] / step["seconds"],
        )

    def integer_sums(self) -> None:
        config = str(self.options.shapes / "0.5b/config.json")
        tokens = self.options.micro_batch * self.options.length
        timer = [str(self.tools / "integer_sums"), config, str(tokens), str(tokens // 8)]
        for line in lines_of(timer, 2):
            size = line["micro_batch_tokens"]
            if line.get("is_in_products"):
                print(f"figure: integer sums at {size} tokens a micro-batch: the products add them")
                continue
            share = line["seconds"] * self.resident() / size
            name = f"integer sums at {size} tokens a micro-batch, as a share of the 0.5B step"
            show(name, share, "under 0.05", share < 0.05)


MEASUREMENTS: dict[str, Callable[[Benchmark], None]] = {
    "self-test": Benchmark.self_test,
    "0.5b": Benchmark.half_billion,
    "profile": Benchmark.profile,
    "1.5b": Benchmark.one_and_a_half_billion,
    "7b": Benchmark.seven_billion,
    "offload": Benchmark.offload,
    "pytorch": Benchmark.pytorch,
    "short-rows": Benchmark.short_rows,
    "long-row": Benchmark.long_row,
    "recipes": Benchmark.recipes,
    "integer-sums": Benchmark.integer_sums,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build-cuda")
    parser.add_argument("--kept", type=Path, help="keeps the 0.5B speed for later measurements")
    parser.add_argument("--shapes", type=Path, default=HERE, help="holds 0.5b, 1.5b and 7b")
    parser.add_argument("--rows", type=int, default=512, help="in a step")
    parser.add_argument("--micro-batch", type=int, default=16)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--peer", default="cuda", help="PyTorch's device")
    options = parser.parse_args()

    try:
        with tempfile.TemporaryDirectory() as folder:
            MEASUREMENTS[options.measurement](Benchmark(options, Path(folder)))
    except SkippedError as reason:
        print(reason)
        return 77
    except (RuntimeError, OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"error: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
