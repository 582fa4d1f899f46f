"""A model's weights from torch.save, through the program and back."""

import io
import json
import zipfile

import pytest
import torch
import transformers
from safetensors.torch import load_file
from test_live import ROOT, lockstep


def save_beyond_4_gib(shard, path):
    """Puts a hole after the first member, so that the others need ZIP64 and take no disk."""
    torch.save(shard, saved := io.BytesIO())
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name))
            archive.start_dir = max(archive.start_dir, 5 << 30)
    assert path.stat().st_size > 5 << 30


def save_as_stream(shard, path):
    torch.save(shard, path, _use_new_zipfile_serialization=False)


@pytest.mark.parametrize("save", [torch.save, save_beyond_4_gib, save_as_stream])
def test_shards_of_pytorch_model_bin_come_out_unchanged(tmp_path, save):
    model = transformers.AutoModelForCausalLM.from_pretrained(ROOT / "tests/fixtures/tied")
    model.config.save_pretrained(tmp_path)
    state = model.state_dict()
    state |= {name: w.T.contiguous().T for name, w in state.items() if "mlp" in name}
    files = {name: f"pytorch_model-{i % 2}.bin" for i, name in enumerate(state)}
    for file in set(files.values()):
        shard = {name: weight for name, weight in state.items() if files[name] == file}
        save(shard, tmp_path / file)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))

    options = ["--data", ROOT / "tests/fixtures/rows.jsonl", "--lr=0", "--steps=1", "--zero=3"]
    lockstep(3, "train", "--model", tmp_path, *options, "--out", tmp_path / "run")
    exported = load_file(tmp_path / "run/model/model.safetensors")
    torch.testing.assert_close(exported, dict(model.float().named_parameters()), rtol=0, atol=0)
