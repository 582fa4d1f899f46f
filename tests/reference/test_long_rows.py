"""Rows in chunks on several ranks, against transformers on whole rows."""

import peer
import pytest
import transformers
from test_adapters import RECIPE, ROWS
from test_experts import final_loss, random_model, train


@pytest.mark.parametrize("family", ["qwen3", "qwen3_next"])
def test_chunks_train_the_model_that_whole_rows_do(family, tmp_path):
    base, run = tmp_path / "base", tmp_path / "run"
    model = random_model(family)
    model.save_pretrained(base)
    steps = train(base, run, "--chunk-tokens=7", "--row-ranks=3", "--router-loss=0", ranks=3)
    for ours, theirs in zip(steps, peer.train(model, ROWS, RECIPE), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], abs=1e-4)
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=1e-4)
    export = transformers.AutoModelForCausalLM.from_pretrained(run / "model")
    assert peer.evaluate(export, ROWS) == final_loss(run)
