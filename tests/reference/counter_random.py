"""Lockstep's counter generator in NumPy, so that PyTorch can use the same weights and masks."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

FOR_DROPOUT = 3
FIRST_ADAPTER_SITE = 1 << 30


def words(values):
    return np.atleast_1d(np.asarray(values, dtype=np.uint64))


def mix(value):
    value = (value ^ (value >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> 27)) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> 31)


def bits(seed, counter):
    return mix(mix(words(seed)) + (words(counter) + 1) * np.uint64(0x9E3779B97F4A7C15))


def pattern(name, number, shape):
    """Values between -1 and 1, as tests/support/families.cpp draws them."""
    seed = number
    for byte in name.encode():
        seed = (seed * 131 + byte) % 2**64
    uniform = (bits(seed, np.arange(np.prod(shape))) >> 11) * 2.0**-53
    return torch.from_numpy(2 * uniform - 1).view(shape)


def kept(keys, site, head, columns, rate):
    drawn = bits(keys, site << 32 | head)[:, None]
    value = np.arange(columns, dtype=np.uint32) * np.uint32(0x9E3779B9) + drawn.astype(np.uint32)
    value = ((value ^ (value >> 16)) * np.uint32(0x21F0AAAD)) ^ (drawn >> 32).astype(np.uint32)
    value = (value ^ (value >> 15)) * np.uint32(0x735A2D97)
    return torch.from_numpy((value ^ (value >> 15)) >= int(np.float32(rate) * 2**32))


@contextmanager
def same_dropout(step, example, adapter_rate):
    """For one forward pass with seed 0. Adapters, known by their rate, count their sites apart."""
    row_seed = bits(bits(bits(bits(0, FOR_DROPOUT), step), 0), example)
    sites = {False: 0, True: FIRST_ADAPTER_SITE}

    def dropout(x, p=0.5, training=True, inplace=False):
        if p == 0 or not training:
            return x
        site = sites[p == adapter_rate]
        sites[p == adapter_rate] += 1
        keys = bits(row_seed, np.arange(x.shape[-2]))
        heads = range(x.shape[1] if x.dim() == 4 else 1)
        mask = torch.stack([kept(keys, site, head, x.shape[-1], p) for head in heads])
        return x * mask.view(x.shape) / (1 - p)

    with mock.patch("torch.nn.functional.dropout", dropout):
        yield
