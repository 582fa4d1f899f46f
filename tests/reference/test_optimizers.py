"""Narrow moments and Muon, against NumPy, bitsandbytes and PyTorch."""

import ctypes
import ctypes.util
from dataclasses import replace

import h5py
import numpy as np
import peer
import pytest
import quantized
import torch
import transformers
from counter_random import bits
from safetensors.torch import load_file
from test_adapters import DATA, ROWS
from test_live import lockstep, write_lines

RECIPE = peer.Recipe(global_batch=8, micro_batch=3, steps=8, lr=3e-3, weight_decay=0.1)
MOMENTS = ("first_moment", "second_moment")
FOR_ROUNDING = 5
# Both programs make a direction orthogonal in bf16, and round at different places.
MUON_TOLERANCE = 0.015


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Has square, tall and wide matrices. Those of keys and values are too small for 8 bits."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=397,
        hidden_size=72,
        intermediate_size=150,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
    )
    folder = tmp_path_factory.mktemp("optimizers")
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def train(ranks, start, recipe, run, *options, data=DATA):
    files = ["--model", start, "--data", data, "--out", run, "--export-dtype=fp32"]
    return lockstep(ranks, "train", *files, *recipe.options(), *options)


def checkpoint(run, step):
    """The flat arrays by state and tensor, as h5py reads them."""
    pieces = {}
    for path in run.glob(f"checkpoints/step-{step:08}/shard-*.h5"):
        with h5py.File(path) as shard:
            for state in shard.keys() - {"files"}:
                for name, piece in shard[state].items():
                    pieces.setdefault((state, name), {})[piece.attrs["offset"]] = piece[:]
    assert pieces
    return {key: np.concatenate([own[at] for at in sorted(own)]) for key, own in pieces.items()}


def largest_loss_gap(ours, theirs):
    return max(abs(a["loss"] / b["loss"] - 1) for a, b in zip(ours, theirs, strict=True))


def distance(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


def update_error(start, run, model):
    """How far the run's change of the weights is from that of `model`, in the worst tensor."""
    before = load_file(start / "model.safetensors")
    after = load_file(run / "model/model.safetensors")
    return max(
        distance(after[name] - before[name], weight.detach() - before[name])
        for name, weight in model.named_parameters()
    )


def tensor_key(name):
    xxh64 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH64
    xxh64.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    xxh64.restype = ctypes.c_uint64
    return xxh64(name.encode(), len(name), 0)


def rounded_stochastically(values, seed, *branches):
    for branch in (FOR_ROUNDING, *branches):
        seed = bits(seed, branch)
    index = np.arange(values.size, dtype=np.uint64)
    noise = (bits(seed, index // 4) >> (index % 4 * 16)).astype(np.uint16)
    return ((values.view(np.uint32) + noise) & 0xFFFF0000).view(np.float32)


def adamw_step(recipe, step, gradient, weight, first, second):
    """Every operation is rounded to fp32."""
    first = first + (gradient - first) * (1 - recipe.beta1)
    second = second * recipe.beta2 + (1 - recipe.beta2) * gradient * gradient
    denominator = np.sqrt(second) / (1 - recipe.beta2**step) ** 0.5 + recipe.eps
    return weight - recipe.lr / (1 - recipe.beta1**step) * first / denominator, first, second


def exact_gradients(model, rows, folder):
    """With a beta1 of 0, the first step's first moment is Lockstep's gradient to the bit."""
    model.save_pretrained(folder)
    recipe = replace(RECIPE, steps=1, beta1=0, clip_norm=0)
    train(1, folder, recipe, folder / "run", data=write_lines(folder / "rows.jsonl", rows))
    return checkpoint(folder / "run", 1)


def test_bf16_moments_have_the_bits_of_a_numpy_model(start, tmp_path):
    recipe, seed = replace(RECIPE, global_batch=4, steps=3, weight_decay=0, clip_norm=0), 7
    options = ["--moments=bf16", f"--seed={seed}", "--save-every=1", "--zero=3"]
    train(2, start, recipe, tmp_path / "run", *options)
    model = peer.load(start)
    moments = {name: [np.float32(0)] * 2 for name, _ in model.named_parameters()}
    for step in (1, 2, 3):
        gradients = exact_gradients(model, ROWS[4 * step - 4 : 4 * step], tmp_path / str(step))
        stored = checkpoint(tmp_path / "run", step)
        for name, parameter in model.named_parameters():
            weight, gradient = parameter.detach().numpy().ravel(), gradients["first_moment", name]
            weight[:], *wide = adamw_step(recipe, step, gradient, weight, *moments[name])
            np.testing.assert_array_equal(stored["master", name], weight, name)
            for number, state in enumerate(MOMENTS):
                narrow = rounded_stochastically(wide[number], seed, tensor_key(name), number, step)
                np.testing.assert_array_equal(stored[state, name], narrow, f"{state} of {name}")
                moments[name][number] = narrow


def test_bf16_moments_follow_pytorchs_adamw(start, tmp_path):
    ours = train(1, start, RECIPE, tmp_path, "--moments=bf16")
    model = peer.load(start)
    assert largest_loss_gap(ours, peer.train(model, ROWS, RECIPE)) < 5e-5
    # That is the spacing of bf16 numbers.
    assert update_error(start, tmp_path, model) < 2**-7


def train_in_8_bits(start, recipe):
    model = peer.load(start)
    kind = quantized.bitsandbytes().optim.AdamW8bit
    optimizer = peer.adamw(dict(model.named_parameters()), recipe, kind)
    return model, peer.train(model, ROWS, recipe, optimizers=[optimizer]), optimizer.state


def store_nearest_codes(values, code, scales, codes, span):
    """By bitsandbytes' portable kernel: that for CPUs first rounds each share to 16 bits."""
    # It serves each kind of device that has no kernel of its own.
    portable = torch.library.get_kernel("bitsandbytes::quantize_blockwise", "XLA")
    here = torch.DispatchKeySet(torch.DispatchKey.CPU)
    codes[:], scales[:] = portable.call_boxed(here, values, code, span)
    if code[0] == 0:  # Lockstep's one difference: a positive second moment never becomes zero.
        codes[(codes == 0) & (values > 0)] = 1


def test_int8_moments_have_the_codes_and_scales_of_bitsandbytes(start, tmp_path, monkeypatch):
    kernels = quantized.bitsandbytes().backends.cpu.ops
    monkeypatch.setattr(kernels, "_quant_blockwise_fp32_direct", store_nearest_codes)
    recipe = replace(RECIPE, steps=3)
    train(2, start, recipe, tmp_path, "--moments=int8", "--zero=3")
    stored = {key: torch.from_numpy(array) for key, array in checkpoint(tmp_path, 3).items()}
    model, _, states = train_in_8_bits(start, recipe)
    for name, weight in model.named_parameters():
        for number, moment in enumerate(MOMENTS, 1):
            theirs = states[weight][f"state{number}"].flatten()
            if theirs.dtype == torch.float32:
                assert distance(stored[moment, name], theirs) < 1e-4, (moment, name)
                continue
            gaps = (stored[f"{moment}_codes", name].int() - theirs).abs()
            scales = stored[f"{moment}_scales", name], states[weight][f"absmax{number}"]
            # Gradients differ in their last bits, so a few values fall into the next cell.
            assert gaps.count_nonzero() < 0.005 * len(gaps), (moment, name)
            assert distance(*scales) < 1e-4, (moment, name)
    assert update_error(start, tmp_path, model) < 1e-3


def test_int8_moments_follow_bitsandbytes_as_it_is(start, tmp_path):
    ours = train(1, start, RECIPE, tmp_path, "--moments=int8")
    model, theirs, _ = train_in_8_bits(start, RECIPE)
    assert largest_loss_gap(ours, theirs) < 1e-4
    assert update_error(start, tmp_path, model) < 0.04


def train_with_muon(start, recipe, **settings):
    model = peer.load(start)
    weights = dict(model.named_parameters())
    matrices = [weights.pop(name) for name in list(weights) if name.endswith("_proj.weight")]
    usual = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    muon = torch.optim.Muon(matrices, **usual | {"adjust_lr_fn": "match_rms_adamw"} | settings)
    return model, peer.train(model, ROWS, recipe, optimizers=[peer.adamw(weights, recipe), muon])


@pytest.mark.parametrize(
    ("options", "settings", "mistakes"),
    [
        ([], {}, [{"momentum": 0.9}, {"nesterov": False}, {"weight_decay": 0}]),
        (
            ["--muon-scaling=original", "--muon-momentum=0.8", "--muon-lr=0.01"],
            {"adjust_lr_fn": "original", "momentum": 0.8, "lr": 0.01},
            [{"adjust_lr_fn": "match_rms_adamw"}, {"lr": 0.009}],
        ),
    ],
    ids=["defaults", "original"],
)
def test_muon_follows_pytorch(options, settings, mistakes, start, tmp_path):
    recipe = replace(RECIPE, steps=6, lr_schedule="linear", weight_decay=0.5)
    ours = train(2, start, recipe, tmp_path, "--optimizer=muon", "--zero=3", *options)
    model, theirs = train_with_muon(start, recipe, **settings)
    assert largest_loss_gap(ours, theirs) < 5e-5
    assert update_error(start, tmp_path, model) < MUON_TOLERANCE
    for mistake in mistakes:
        model, _ = train_with_muon(start, recipe, **settings | mistake)
        assert update_error(start, tmp_path, model) > 2 * MUON_TOLERANCE, mistake
