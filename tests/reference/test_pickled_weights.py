"""A model's weights from torch.save, through the program and back."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file
from test_live import ROOT, lockstep


@pytest.mark.parametrize("as_zip", [True, False])
def test_shards_of_pytorch_model_bin_come_out_unchanged(tmp_path, as_zip):
    model = transformers.AutoModelForCausalLM.from_pretrained(ROOT / "tests/fixtures/tied")
    model.config.save_pretrained(tmp_path)
    state = model.state_dict()
    state |= {name: w.T.contiguous().T for name, w in state.items() if "mlp" in name}
    files = {name: f"pytorch_model-{i % 2}.bin" for i, name in enumerate(state)}
    for file in set(files.values()):
        shard = {name: weight for name, weight in state.items() if files[name] == file}
        torch.save(shard, tmp_path / file, _use_new_zipfile_serialization=as_zip)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))

    options = ["--data", ROOT / "tests/fixtures/rows.jsonl", "--lr=0", "--steps=1", "--zero=3"]
    lockstep(3, "train", "--model", tmp_path, *options, "--out", tmp_path / "run")
    exported = load_file(tmp_path / "run/model/model.safetensors")
    torch.testing.assert_close(exported, dict(model.float().named_parameters()), rtol=0, atol=0)
