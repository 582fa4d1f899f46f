"""Gradients that are far too large for the usual integers, against PyTorch."""

import peer
import pytest
import torch
import transformers
from safetensors.torch import load_file
from test_live import lockstep, write_lines

BOS = 1
LAYOUTS = [
    (1, ["--threads=1"]),
    (2, ["--zero=3", "--recompute=full", "--spot-check-every=1"]),
    (3, ["--zero=2", "--offload-optimizer=host", "--wave=2"]),
]


def llama_with_zero_bos(folder, layers, tied=False):
    """Each layer's norms multiply the gradient of a token whose hidden state stays zero."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=97,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=layers,
        num_attention_heads=4,
        initializer_range=0.05,
        tie_word_embeddings=tied,
    )
    model = transformers.LlamaForCausalLM(config)
    with torch.no_grad():
        model.model.embed_tokens.weight[BOS] = 0
    model.save_pretrained(folder / "start")
    ids = [[BOS, *torch.randint(3, 97, (5 + row,)).tolist()] for row in range(8)]
    rows = [{"input_ids": row, "labels": row} for row in ids]
    return rows, ["--model", folder / "start", "--data", write_lines(folder / "ids.jsonl", rows)]


@pytest.mark.parametrize(("layers", "tied", "least_norm"), [(4, False, 2**19), (7, True, 1e15)])
def test_it_is_clipped_as_in_pytorch_on_every_layout(tmp_path, layers, tied, least_norm):
    rows, inputs = llama_with_zero_bos(tmp_path, layers, tied)
    recipe = peer.Recipe(4, 1, 4, 1e-3)
    runs = [
        lockstep(
            ranks, "train", *inputs, *recipe.options(), *layout, "--out", tmp_path / f"{ranks}"
        )
        for ranks, layout in LAYOUTS
    ]
    bits = [[(step["grad_norm"], step["digest"]) for step in run] for run in runs]
    assert bits[0] == bits[1] == bits[2]

    model = peer.load(tmp_path / "start")
    wanted = peer.train(model, rows, recipe)
    assert wanted[0]["grad_norm"] > least_norm
    for ours, theirs in zip(runs[0], wanted, strict=True):
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, rel=1e-4)
    trained = peer.load(tmp_path / "1/model")
    torch.testing.assert_close(trained.state_dict(), model.state_dict(), rtol=0, atol=2e-5)


def test_without_clipping_every_tensor_keeps_its_own_precision(tmp_path):
    rows, inputs = llama_with_zero_bos(tmp_path, 5)
    # With a vast epsilon, AdamW's first step moves each weight by lr / eps times its gradient.
    probe = ["--steps=1", "--global-batch=8", "--clip-norm=0", "--eps=1e18", "--lr=1e24"]
    [step] = lockstep(2, "train", *inputs, *probe, "--out", tmp_path / "run")
    assert step["grad_norm"] > 1e10
    moved = load_file(tmp_path / "run/model/model.safetensors")
    model = peer.load(tmp_path / "start").double()
    peer.backpropagate(model, rows)
    for name, weight in model.named_parameters():
        gradient = (weight.detach() - moved[name].double()) * 1e-6
        assert (gradient - weight.grad).norm() < 1e-4 * weight.grad.norm(), name
