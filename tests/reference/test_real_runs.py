"""Real weights on real data. That takes minutes, so it runs only if the data is named."""

import json
import os

import peer
import pytest
import transformers
from test_live import lockstep


@pytest.mark.skipif("ALPACA_ZH" not in os.environ, reason="set ALPACA_ZH to the data set's file")
def test_gpt2_follows_pytorch_on_chinese_alpaca(tmp_path):
    name = "openai-community/gpt2"
    model = peer.load(name)
    transformers.AutoTokenizer.from_pretrained(name)
    recipe = peer.Recipe(2, 1, 30, 1e-5, "cosine", weight_decay=0.05)
    options = [
        "--model",
        name,
        "--data",
        os.environ["ALPACA_ZH"],
        "--template=alpaca",
        "--seq-len=512",
        "--max-prompt-len=256",
        "--dropout=false",
        *recipe.options(),
    ]
    rows = lockstep(1, "prepare", *options, "--show=60")
    ours = lockstep(
        2, "train", *options, "--zero=2", "--offload-optimizer=host", "--out", tmp_path / "run"
    )
    theirs = peer.train(model, rows, recipe)
    gaps = [abs(own["loss"] / other["loss"] - 1) for own, other in zip(ours, theirs, strict=True)]
    print(
        json.dumps({"first": ours[0]["loss"], "last": ours[-1]["loss"], "largest_gap": max(gaps)})
    )
    assert max(gaps) < 1e-4
