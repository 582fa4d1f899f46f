"""What every work needs: the inputs, the machine's rates, and contenders with common options."""

import sys
from argparse import Namespace
from dataclasses import dataclass, field, replace
from pathlib import Path

from runs import HERE, Line

from versus.inputs import Inputs
from versus.launch import Contender, Options
from versus.measure import Measurements, Summaries

PEERS = HERE / "peers"


@dataclass
class Bench:
    options: Namespace
    inputs: Inputs
    machine: Line = field(default_factory=dict)
    # The peers' fastest `micro_batch`, `environment` and `library`. A GPU has no `library`.
    peer_settings: Line = field(default_factory=dict)

    def training(self, model: Path, data: Path, rows: int, steps: int) -> Options:
        recipe = {"model": model, "data": data, "global_batch": rows, "steps": steps, "lr": 1e-4}
        return recipe | {"device": self.options.device}

    def random_training(self, model: Path, rows: int, length: int, steps: int) -> Options:
        data = self.inputs.random_rows(model, rows * steps, self.inputs.length(length))
        return self.training(model, data, rows, steps)

    def lockstep(self, recipe: Options, ranks: int = 1, **options: object) -> Contender:
        usual = {"shuffle": False, "precision": "fp32", "out": self.inputs.folder / "run"}
        usual["save_every"] = "never"
        if "gemm_flops" in self.machine:
            usual["peak_tflops"] = self.machine["gemm_flops"] / ranks / 1e12
        return Contender((str(self.options.program), "train"), recipe | usual | options, ranks)

    def peer(
        self, recipe: Options, ranks: int = 1, script: str = "train_peer.py", **options: object
    ) -> Contender:
        program = (sys.executable, str(PEERS / script))
        if library := self.peer_settings.get("library"):
            options.setdefault("library", library)
        return Contender(
            program, recipe | options, ranks, self.peer_settings.get("environment", {})
        )

    def adjusted(self, work: str, contenders: dict[str, Contender]) -> dict[str, Contender]:
        """With what --set says of them."""
        contenders = dict(contenders)
        for its_work, name, option, value in self.options.set:
            if its_work == work:
                if name not in contenders:
                    sys.exit(f"--set: expected one of {', '.join(contenders)}, found {name}")
                contenders[name] = contenders[name].given(**{option: value})
        return contenders

    def alternate(self, contenders: dict[str, Contender]) -> Summaries:
        return Measurements(self.options.patience).alternate(contenders, self.options.rounds)


def once(contender: Contender) -> Contender:
    return replace(contender, once=True)
