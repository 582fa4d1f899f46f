"""Checkpoints and their exports, read by h5py and transformers."""

import json
import re

import h5py
import peer
import pytest
import torch
import transformers
from test_live import ROOT, lockstep

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("checkpoints") / "run"
    recipe = ["--model", FIXTURES / "untied", "--data", FIXTURES / "rows.jsonl", "--steps=1"]
    recipe += ["--global-batch=100", "--clip-norm=0", "--export-dtype=fp32"]
    lockstep(3, "train", *recipe, "--save-every=1", "--out", out)
    return out


def test_the_manuals_reader_finds_the_weights_and_pytorchs_moments(run):
    manual = {}
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/checkpoints.md").read_text(), re.S)
    exec(code, manual)
    folder = run / "checkpoints/step-00000001"

    def stored(state, name):
        return torch.from_numpy(manual["read_tensor"](folder, state, name))

    model = peer.load(FIXTURES / "untied")
    lines = (FIXTURES / "rows.jsonl").read_text().splitlines()
    peer.backpropagate(model, [json.loads(line) for line in lines])
    trained = peer.load(run / "model").state_dict()
    for name, weight in model.named_parameters():
        assert torch.equal(stored("master", name), trained[name]), name
        moments = {"first_moment": 0.1 * weight.grad, "second_moment": 0.001 * weight.grad**2}
        for state, wanted in moments.items():
            assert (stored(state, name) - wanted).norm() < 1e-4 * wanted.norm(), (state, name)


def test_the_checksums_in_the_shards_add_up_to_the_digest(run):
    total = 0
    for path in run.glob("checkpoints/*/shard-*.h5"):
        with h5py.File(path) as shard:
            assert (shard.attrs["format_version"], shard.attrs["step"]) == (1, 1)
            total += sum(int(piece.attrs["checksum"]) for piece in shard["master"].values())
    assert f"{total % 2**64:016x}" == json.loads((run / "metrics.jsonl").read_text())["digest"]


def test_transformers_loads_an_export_in_several_files(run, tmp_path):
    lockstep(1, "export", run, "--out", tmp_path, "--max-file-size=40K", "--export-dtype=bf16")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    wanted = peer.load(run / "model").bfloat16().state_dict()
    torch.testing.assert_close(exported.state_dict(), wanted, rtol=0, atol=0)
