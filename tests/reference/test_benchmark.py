"""The verdicts of jobs/benchmark.sh, on made-up figures."""

import math
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "jobs/benchmark"))

import memory_state
import trainer
from versus.launch import Contender, Run
from versus.machine import best_rates, limit_of
from versus.measure import agreement, speeds_of
from versus.rows import TABLE, judge

import offload


def ran(speed, peak=1, **more):
    return {"tokens_per_second": speed, "peak_bytes_per_rank": peak} | more


def full_fine_tune(**changes):
    peers = {"eager": 100, "compiled": 110, "eager-untuned": 50}
    summaries = {name: ran(speed, 4, agrees=True) for name, speed in peers.items()}
    return judge(TABLE["full"], summaries | {"lockstep": ran(170, 3)} | changes, {})


def test_a_row_is_held_to_its_fastest_peer():
    row = full_fine_tune()
    assert row["passed"]
    assert row["targets"][0]["value"] == pytest.approx(170 / 110)
    assert not row["targets"][0]["aim_met"]


@pytest.mark.parametrize(
    "changes",
    [
        {"lockstep": ran(160, 3)},
        {"lockstep": ran(170, 5)},
        {"lockstep": ran(170, None)},
        {"lockstep": {"failed": "it crashed"}},
        {"compiled": ran(110, 4, agrees=False)},
        {"eager": {"failed": "it crashed"}, "compiled": {"failed": "it crashed"}},
    ],
)
def test_a_row_fails_if_it_is_slow_large_wrong_or_unmeasured(changes):
    assert not full_fine_tune(**changes)["passed"]


@pytest.mark.parametrize(
    ("fsdp2", "deepspeed", "passed"), [(100, 100, True), (99, 100, False), (100, 59, False)]
)
def test_sharding_takes_far_less_than_fsdp2_and_no_more_than_deepspeed(fsdp2, deepspeed, passed):
    summaries = {"lockstep-zero3": ran(150, 60, agrees=True), "lockstep": ran(150)}
    summaries |= {"eager": ran(100), "fsdp2": ran(90, fsdp2), "deepspeed": ran(90, deepspeed)}
    assert judge(TABLE["sharded"], summaries, {})["passed"] == passed


def test_gsm8k_is_held_to_its_smaller_peer():
    summaries = {"lockstep": ran(300, 5), "padded": ran(100, 9, agrees=True)}
    assert judge(TABLE["gsm8k"], summaries | {"packed": ran(200, 5)}, {})["passed"]
    assert not judge(TABLE["gsm8k"], summaries | {"packed": ran(200, 4)}, {})["passed"]


def test_generation_is_held_to_the_faster_library_of_those_that_a_device_has():
    summaries = {"lockstep": ran(140), "transformers": ran(100, agrees=True)}
    assert judge(TABLE["generation"], summaries, {})["passed"]
    summaries["transformers-onednn"] = ran(120, agrees=True)
    assert not judge(TABLE["generation"], summaries, {})["passed"]


def test_only_a_row_that_samples_passes_with_no_results_compared():
    summaries = {"lockstep": ran(300), "trl": ran(100)}
    assert judge(TABLE["grpo"], summaries, {})["passed"]
    assert not judge(TABLE["dpo"], summaries, {})["passed"]


def test_grpo_counts_only_sampled_tokens():
    contender = Contender((), {"task": "grpo", "global_batch": 2, "group_size": 8})
    run = Run([{"tokens": 1000, "answer_tokens": 30, "seconds": 4}], 0)
    assert speeds_of(contender, run) == [120]


@pytest.mark.parametrize(("size", "met"), [(16.04, True), (16.06, False)])
def test_state_is_the_growth_without_activations_to_a_tenth_of_a_byte(size, met):
    case = memory_state.CASES["fp32"]
    layer = 4 * 256 * 256 + 3 * 256 * 4096 + 2 * 256

    def run(depth):
        arenas = {"device": {"activations": depth * layer}, "host": {}}
        peak = round(10**8 + depth * layer * (size + 1))
        return trainer.Run([], peak, {"plan": {}, "arenas": arenas})

    line = memory_state.judge(case, [run(depth) for depth in case.shape.depths])
    assert (line["bytes_per_parameter"], line["met"]) == (size, met)


@pytest.mark.parametrize(("case", "met"), [("disk", True), ("disk, int8 moments", False)])
def test_narrow_moments_must_move_less_on_disk(case, met):
    line = {"offload": case, "of_resident": 0.9, "peak_mb": 800, "disk_gb_per_step": 4}
    verdict = offload.judge_step(line)
    assert (verdict["met"], verdict["speed_aim_met"]) == (met, False)


@pytest.mark.parametrize(
    ("losses", "agrees"),
    [
        ([2.0001, 1.0], True),
        ([2.0, 1.001], False),
        ([2.0], False),
        ([2.0, math.nan], False),
        ([2.0, None], False),
    ],
)
def test_every_loss_must_be_there_and_within_the_tolerance(losses, agrees):
    run = Run([{"loss": loss} for loss in losses], 0)
    assert agreement({"loss": [2.0, 1.0]}, [run], 1e-4)["agrees"] == agrees


def test_a_limit_follows_the_best_rate_that_was_seen():
    fast = {"gemm_flops": 200, "memory_bytes_per_second": 10, "integer_sums_seconds": 3}
    slow = {"gemm_flops": 100, "memory_bytes_per_second": 20, "integer_sums_seconds": 2}
    machine = best_rates(best_rates({}, fast), slow)
    assert machine == {"gemm_flops": 200, "memory_bytes_per_second": 20, "integer_sums_seconds": 2}
    assert limit_of({"gemm_flops": 4}, machine) == 50
    assert limit_of({"gemm_flops": 4}, {}) is None
