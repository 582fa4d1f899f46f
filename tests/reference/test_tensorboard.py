"""Event files, read by TensorBoard."""

import json
import os
import shutil
import subprocess

import numpy as np
from tensorboard.backend.event_processing import event_file_loader, plugin_event_accumulator
from test_live import PROGRAM, ROOT, lockstep

FIXTURES = ROOT / "tests/fixtures"
RECIPE = ["--model", FIXTURES / "tied", "--data", FIXTURES / "rows.jsonl", "--steps=100000"]
RECIPE += ["--eval-data", FIXTURES / "rows.jsonl", "--eval-every=2", "--global-batch=1"]


def logged_scalars(run):
    scalars = {}
    for log, group in (("metrics.jsonl", "train"), ("eval.jsonl", "eval")):
        for line in map(json.loads, (run / log).read_text().splitlines()):
            step = line.pop("step")
            for name, field in line.items():
                outer, values = (name, field) if isinstance(field, dict) else (group, {name: field})
                for inner, value in values.items():
                    if isinstance(value, int | float):
                        scalars.setdefault(f"{outer}/{inner}", []).append((step, np.float32(value)))
    return scalars


def stored_scalars(run):
    """Every record, without the purging that would hide a step that is there twice."""
    scalars = {}
    for path in sorted((run / "tensorboard").iterdir()):
        for event in event_file_loader.LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                scalars.setdefault(value.tag, []).append((event.step, value.simple_value))
    return scalars


def watcher_of(run):
    return plugin_event_accumulator.EventAccumulator(str(run / "tensorboard"), {"tensors": 0})


def shown_scalars(watcher):
    tags = watcher.Reload().Tags()["tensors"]
    assert {watcher.SummaryMetadata(tag).plugin_data.plugin_name for tag in tags} == {"scalars"}
    return {
        tag: [(e.step, e.tensor_proto.float_val[0]) for e in watcher.Tensors(tag)] for tag in tags
    }


def test_each_step_is_there_once_after_a_kill_also_for_a_viewer_that_was_running(tmp_path):
    lockstep(1, "train", *RECIPE, "--out", tmp_path, "--stop-after=4")
    command = [PROGRAM, "train", *RECIPE, "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        try:
            assert [json.loads(job.stdout.readline())["step"] for _ in range(9)][-1] == 13
        finally:
            job.kill()
    watcher = watcher_of(tmp_path)
    assert len(shown_scalars(watcher)["train/loss"]) >= 13

    lockstep(2, "train", *RECIPE, "--out", tmp_path, "--stop-after=7")
    wanted = logged_scalars(tmp_path)
    assert [step for step, _ in wanted["train/loss"]] == [1, 2, 3, 4, 5, 6, 7]
    assert {"eval/loss", "time/compute", "memory/host"} <= wanted.keys()
    assert stored_scalars(tmp_path) == wanted
    assert shown_scalars(watcher) == wanted
    assert shown_scalars(watcher_of(tmp_path)) == wanted


def test_a_resume_mends_a_torn_file_and_fills_in_for_a_missing_folder(tmp_path):
    lockstep(1, "train", *RECIPE, "--out", tmp_path, "--stop-after=2")
    [path] = (tmp_path / "tensorboard").iterdir()
    os.truncate(path, path.stat().st_size - 3)
    lockstep(1, "train", *RECIPE, "--out", tmp_path, "--stop-after=3")
    assert stored_scalars(tmp_path) == logged_scalars(tmp_path)
    shutil.rmtree(tmp_path / "tensorboard")
    lockstep(1, "train", *RECIPE, "--out", tmp_path, "--stop-after=4")
    assert stored_scalars(tmp_path) == logged_scalars(tmp_path)
