"""The rows of the results: whom each shows, and the targets that it is held to."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from runs import Line

from versus.measure import Summaries


@dataclass(frozen=True)
class Target:
    what: str
    # From the contenders' summaries and the machine's rates. KeyError: it could not be measured.
    value: Callable[[Summaries, Line], float]
    must: float | None = None
    aim: float | None = None
    higher_is_better: bool = True

    def judge(self, summaries: Summaries, machine: Line) -> Line:
        try:
            value = self.value(summaries, machine)
        except KeyError:
            value = None

        def reaches(bound: float | None) -> bool | None:
            if bound is None or value is None:
                return None if bound is None else False
            return value >= bound if self.higher_is_better else value <= bound

        verdict = {"what": self.what, "value": value, "must": self.must, "aim": self.aim}
        return verdict | {"met": reaches(self.must), "aim_met": reaches(self.aim)}


@dataclass(frozen=True)
class Row:
    title: str
    work: str
    contenders: tuple[str, ...]  # The first is the one that the row is about.
    targets: tuple[Target, ...]
    is_sampled: bool = False  # Each side draws its own data, so there are no results to compare.


def figures(summaries: Summaries, names: tuple[str, ...], figure: str) -> list[float]:
    """Of those contenders that ran."""
    found = [summaries[name][figure] for name in names if summaries.get(name, {}).get(figure)]
    if not found:
        raise KeyError(names)
    return found


def speed(ours: str, *peers: str, must: float | None = None, aim: float | None = None) -> Target:
    def ratio(summaries: Summaries, _: Line) -> float:
        best = max(figures(summaries, peers, "tokens_per_second"))
        return figures(summaries, (ours,), "tokens_per_second")[0] / best

    return Target(f"speed over {' or '.join(peers)}", ratio, must, aim)


def memory(ours: str, *peers: str, must: float | None = 1, aim: float | None = None) -> Target:
    def ratio(summaries: Summaries, _: Line) -> float:
        least = min(figures(summaries, peers, "peak_bytes_per_rank"))
        return figures(summaries, (ours,), "peak_bytes_per_rank")[0] / least

    return Target(f"memory over {' or '.join(peers)}", ratio, must, aim, higher_is_better=False)


def against(title: str, work: str, peer: str, must: float, aim: float, *shown: str) -> Row:
    targets = (speed("lockstep", peer, must=must, aim=aim), memory("lockstep", peer))
    return Row(title, work, ("lockstep", peer, *shown), targets)


def against_the_best(
    title: str,
    work: str,
    peers: tuple[str, ...],
    must: float,
    *more: Target,
    aim: float | None = None,
) -> Row:
    targets = (speed("lockstep", *peers, must=must, aim=aim), memory("lockstep", *peers), *more)
    return Row(title, work, ("lockstep", *peers), targets)


def bf16_time(summaries: Summaries, machine: Line) -> float:
    """With instructions for it bf16 must be no slower, and without them at most 15%."""
    allowed = 1 if machine.get("has_bf16_instructions", True) else 1.15
    fp32, bf16 = (summaries[name]["step_seconds"] for name in ("lockstep", "lockstep-bf16"))
    return float(bf16 / fp32 / allowed)


def share_of_peak(summaries: Summaries, machine: Line) -> float:
    """Over a whole step, of the rate of bare multiply-adds."""
    ours = summaries["lockstep"]
    return float(ours["operations_per_token"] * ours["tokens_per_second"] / machine["peak_flops"])


def integer_sums_share(summaries: Summaries, machine: Line) -> float:
    ours = summaries["lockstep"]
    micro_batches = -(-ours["options"]["global_batch"] // ours["options"]["micro_batch"])
    return float(micro_batches * machine["integer_sums_seconds"] / ours["step_seconds"])


def mixture_sums_share(summaries: Summaries, machine: Line) -> float:
    of_mixture = {"integer_sums_seconds": machine["mixture_sums_seconds"]}
    return integer_sums_share(summaries, of_mixture)


def fsdp_waiting(summaries: Summaries, _: Line) -> float:
    return float(summaries["fsdp2"]["waiting_share"])


DENSE_PEERS = ("eager", "eager-whole-step", "compiled")
TABLE = {
    "full": Row(
        "Full fine-tune, 1 rank",
        "fine-tune",
        ("lockstep", "eager", "compiled", "eager-untuned"),
        (
            speed("lockstep", "eager", "compiled", must=1.5, aim=1.8),
            memory("lockstep", "eager", "compiled"),
            speed("lockstep", "eager-untuned"),
            Target("share of the multiply-add peak", share_of_peak, aim=0.9),
        ),
    ),
    "sharded": Row(
        "2 ranks, ZeRO-3",
        "fine-tune",
        ("lockstep-zero3", "lockstep", "eager", "fsdp2", "deepspeed"),
        (
            speed("lockstep-zero3", "eager", must=1.45),
            speed("lockstep-zero3", "lockstep", aim=0.97),
            memory("lockstep-zero3", "fsdp2", must=0.6, aim=0.5),
            memory("lockstep-zero3", "deepspeed"),
        ),
    ),
    "bf16": Row(
        "bf16 against fp32",
        "fine-tune",
        ("lockstep-bf16", "lockstep"),
        (
            speed("lockstep-bf16", "lockstep"),
            Target("time over the time allowed", bf16_time, 1, higher_is_better=False),
        ),
    ),
    "sums": Row(
        "Cost of the integer sums",
        "fine-tune",
        ("lockstep",),
        (Target("share of a step", integer_sums_share, 0.05, 0.02, higher_is_better=False),),
    ),
    "lora": against("LoRA, rank 16", "lora", "peft", 1.6, 2, "peft-untuned"),
    "gsm8k": Row(
        "GSM8K, loss on answers",
        "gsm8k",
        ("lockstep", "padded", "packed"),
        (speed("lockstep", "padded", must=2, aim=3), memory("lockstep", "padded", "packed")),
    ),
    "long": against("Long rows", "long", "eager", 1.3, 1.6),
    "bert": against(
        "BERT on MRPC", "bert", "eager", 1.3, 1.6, "lockstep-no-dropout", "eager-no-dropout"
    ),
    "generation": against_the_best(
        "Generation", "generation", ("transformers", "transformers-onednn"), 1.3, aim=1.6
    ),
    "mixture": against_the_best(
        "Mixture of experts",
        "mixture",
        ("eager", "grouped", "compiled"),
        2,
        Target(
            "integer sums' share of a step", mixture_sums_share, aim=0.1, higher_is_better=False
        ),
    ),
    "deltanet": against_the_best("Gated DeltaNet", "deltanet", DENSE_PEERS, 2),
    "gemma3": against_the_best("Gemma 3", "gemma3", DENSE_PEERS, 1.5),
    "dpo": against_the_best("DPO", "dpo", ("trl",), 1.6),
    "distill": against_the_best("Distillation", "distill", ("trl",), 1.6),
    "grpo": replace(against_the_best("GRPO", "grpo", ("trl",), 3), is_sampled=True),
    "nodes": Row(
        "2 nodes, throttled link",
        "nodes",
        (
            "lockstep",
            "lockstep-recomputing",
            "fsdp2",
            "fsdp2-deferred",
            "lockstep-unthrottled",
            "fsdp2-unthrottled",
        ),
        (
            speed("lockstep", "fsdp2", must=2),
            speed("lockstep", "lockstep-unthrottled", aim=0.9),
            Target("share of fsdp2's step spent waiting", fsdp_waiting),
            memory("lockstep", "fsdp2", must=None),
            replace(speed("lockstep-recomputing", "fsdp2"), what="recomputing, speed over fsdp2"),
            replace(
                memory("lockstep-recomputing", "fsdp2", must=None),
                what="recomputing, memory over fsdp2",
            ),
        ),
    ),
}


def judge(row: Row, summaries: Summaries, machine: Line) -> Line:
    """A row passes if it meets its targets, and if results were compared and all agree."""
    # A GPU has no contender with oneDNN.
    shown = {name: summaries[name] for name in row.contenders if name in summaries}
    targets = [target.judge(shown, machine) for target in row.targets]
    verdicts = [summary["agrees"] for summary in shown.values() if "agrees" in summary]
    agree = all(verdicts) and (bool(verdicts) or len(shown) == 1 or row.is_sampled)
    passed = agree and all(target["met"] is not False for target in targets)
    return {"passed": passed, "results_agree": agree, "targets": targets, "contenders": shown}
