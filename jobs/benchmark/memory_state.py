"""Bytes a parameter, as the growth of peak resident memory between two depths of one Llama.

The program, the embeddings, the windows and the export's buffers are the same at both depths. The
activations grow, and are subtracted as the run's arena has them. Padding and the tensors'
descriptions add about 0.03 bytes. So a figure is rounded to 0.1 bytes before it is judged, and
NF4's, whose layers are eight times as large, to 0.01.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from runs import HERE, Line, execute
from trainer import Run, Trainer
from versus.launch import Options, arguments

ROW_LENGTH = 4
STEPS = 2


@dataclass(frozen=True)
class Shape:
    width: int
    inner_width: int
    depths: tuple[int, int]  # Even the first fills every window, and outweighs the self-test.
    decimals: int

    def config(self, depth: int) -> Options:
        widths = {"hidden_size": self.width, "intermediate_size": self.inner_width}
        heads = {"num_attention_heads": self.width // 64}
        return widths | heads | {"num_hidden_layers": depth, "vocab_size": 256}

    def per_parameter(self, sizes: list[int]) -> float:
        layer = self.width * (4 * self.width + 3 * self.inner_width + 2)
        return (sizes[1] - sizes[0]) / (layer * (self.depths[1] - self.depths[0]))


# Muon's work for a parameter grows with a matrix's shorter side. It adds 102 million parameters.
NARROW = Shape(256, 4096, (10, 40), decimals=1)
# It adds 352 million parameters.
WIDE = Shape(1024, 8192, (4, 16), decimals=2)


@dataclass(frozen=True)
class Case:
    options: Options
    target: float
    shape: Shape = NARROW
    same_bits_as: str | None = None


LOOSE = {"compact_gradients": False, "compact_weights": False}
CASES = {
    "fp32": Case({}, 16),
    "bf16": Case({"precision": "bf16"}, 16),
    "bf16 moments": Case({"moments": "bf16"}, 12),
    "int8 moments": Case({"moments": "int8"}, 10.1),
    "muon": Case({"optimizer": "muon"}, 12),
    # One adapter to a layer adds 0.001 bytes, and all seven would add 0.02.
    "nf4": Case({"quantize": "nf4", "lora_rank": 1, "lora_targets": "q_proj"}, 0.57, WIDE),
    "fp32, not compact": Case(LOOSE, 20, same_bits_as="fp32"),
    "bf16, not compact": Case(LOOSE | {"precision": "bf16"}, 22, same_bits_as="bf16"),
}


def without_activations(run: Run) -> int:
    arenas: dict[str, dict[str, int]] = run.resources["arenas"]
    return run.peak_bytes - sum(arenas[tier].get("activations", 0) for tier in ("device", "host"))


def judge(case: Case, runs: list[Run]) -> Line:
    figure = case.shape.per_parameter([without_activations(run) for run in runs])
    reported = runs[-1].resources["plan"] | runs[-1].resources
    return {
        "bytes_per_parameter": round(figure, case.shape.decimals + 1),
        # Of the whole of the deeper model, with its embeddings.
        "state_bytes_per_parameter": reported.get("state_bytes_per_parameter"),
        "target": case.target,
        "met": round(figure, case.shape.decimals) <= case.target,
    }


def pytorch(trainer: Trainer) -> float:
    """With its activations, which are under 0.1 bytes."""
    peaks = []
    for depth in NARROW.depths:
        trainer.train(trainer.llama(NARROW.config(depth)), 1, ROW_LENGTH, 1, export_dtype="fp32")
        recipe = trainer.recipe(trainer.out / "model", 1, ROW_LENGTH, STEPS)
        peer = [sys.executable, str(HERE / "peers/train_peer.py"), *arguments(recipe)]
        peaks.append(execute(peer)[1])
    return NARROW.per_parameter(peaks)


def state(trainer: Trainer) -> Iterator[Line]:
    digests = {}
    for name, case in CASES.items():
        configs = map(case.shape.config, case.shape.depths)
        runs = [
            trainer.train(trainer.llama(config), 1, ROW_LENGTH, STEPS, **case.options)
            for config in configs
        ]
        digests[name] = [run.digests() for run in runs]
        line = judge(case, runs)
        if case.same_bits_as:
            agree = digests[name] == digests[case.same_bits_as]
            line |= {"digests_agree": agree, "met": line["met"] and agree}
        yield {"state": name} | line
    yield {"state": "PyTorch, fp32", "bytes_per_parameter": round(pytorch(trainer), 2)}
