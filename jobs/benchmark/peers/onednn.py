"""Sends PyTorch's linear layers through oneDNN, which on some processors is twice as fast as MKL.

PyTorch itself does so only for compiled inference, so the gradients are written out here.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor


def pointwise(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows @ weight.T + bias. It reads a transposed `weight` in place, but copies such `rows`."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return result


# An operator of our own, since torch.compile gives oneDNN's a copy of every transposed weight.
@torch.library.custom_op("peers::product", mutates_args=())
def opaque_pointwise(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return pointwise(rows, weight, bias)


@opaque_pointwise.register_fake
def _(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return rows.new_empty(*rows.shape[:-1], len(weight))


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    multiply = opaque_pointwise if torch.compiler.is_compiling() else pointwise
    result: Tensor = multiply(rows, weight, bias)
    return result


def weight_gradient(gradient: Tensor, rows: Tensor) -> Tensor:
    """It copies the gradient. Copying the narrower rows instead takes twice as long for a head."""
    return product(gradient.T, rows.T)


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:  # noqa: ANN401
        # The weight itself and no view of it, so that ZeRO-3 can free it until the backward pass.
        context.save_for_backward(rows if context.needs_input_grad[1] else None, weight)
        return product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        rows, weight = context.saved_tensors
        for_rows, for_weight, for_bias = context.needs_input_grad
        gradient = gradient.contiguous()
        flat = gradient.flatten(0, -2)
        return (
            product(gradient, weight.T) if for_rows else None,
            weight_gradient(flat, rows.flatten(0, -2)) if for_weight else None,
            flat.sum(0) if for_bias else None,
        )


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = Linear.apply(rows, weight, bias)  # type: ignore[no-untyped-call]
    return result


def prepack(model: torch.nn.Module, batch: int) -> None:
    """For inference: each weight is replaced by one in oneDNN's layout for so many rows."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), batch)
            del layer.weight
            layer.forward = partial(pointwise, weight=packed, bias=layer.bias)  # type: ignore[method-assign]
