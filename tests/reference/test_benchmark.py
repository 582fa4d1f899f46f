"""The verdicts of jobs/benchmark.sh, on made-up figures."""

import math
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "jobs/benchmark"))

from versus.launch import Run
from versus.machine import best_rates, limit_of
from versus.measure import agreement
from versus.rows import TABLE, judge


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
