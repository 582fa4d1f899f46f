"""What makes TRL faster on a CPU, beyond its own settings."""

from argparse import Namespace
from functools import partial
from typing import Any

import onednn
import torch
from torch import Tensor
from trl.kernels import chunked_logprob
from trl.trainer import utils

# TRL's head makes many passes over a tile of logits. One of its own width does not fit a cache.
TILE_WIDTH = 512


class TorchWithOnednn:
    """Stands for the module in TRL's head, whose products bypass linear layers."""

    def __getattr__(self, name: str) -> object:
        return getattr(torch, name)

    @staticmethod
    def mm(left: Tensor, right: Tensor, out: Tensor) -> Tensor:
        return out.copy_(onednn.pointwise(left, right.T))


def add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    total += onednn.pointwise(left, right.T)


def pack_for_each_sampling(model: Any, answers: int) -> None:  # noqa: ANN401
    """Products of few rows are faster with weights in oneDNN's layout."""
    generate = model.generate
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]

    def generate_with_packed_weights(**arguments: object) -> object:
        for layer in layers:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), answers)
            vars(layer)["forward"] = partial(onednn.pointwise, weight=packed, bias=layer.bias)
        try:
            return generate(**arguments)
        finally:
            for layer in layers:
                del vars(layer)["forward"]

    model.generate = generate_with_packed_weights


def tune(model: torch.nn.Module, options: Namespace) -> None:
    utils._CHUNKED_LOGPROB_CHUNK_SIZE = TILE_WIDTH
    if options.library != "onednn":
        return
    torch.nn.functional.linear = onednn.linear  # type: ignore[assignment]
    chunked_logprob.torch = TorchWithOnednn()
    chunked_logprob._addmm_fp32 = add_product
    if options.task == "grpo":
        pack_for_each_sampling(model, options.global_batch * options.group_size)
