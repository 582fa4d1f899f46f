"""transformers' grouped product of experts, through oneDNN. PyTorch's own calls MKL for each."""

from typing import Any

import torch
from onednn import pointwise, weight_gradient
from torch import Tensor


def by_expert(rows: Tensor, ends: Tensor) -> tuple[Tensor, ...]:
    return rows.tensor_split(ends[:-1].tolist())


# Operators, since torch.compile cannot trace sizes that depend on the data.
@torch.library.custom_op("peers::grouped_product", mutates_args=())
def grouped_product(rows: Tensor, weights: Tensor, offs: Tensor) -> Tensor:
    """Each expert's rows, which end at `offs`, times its matrix of inputs by outputs."""
    pairs = zip(by_expert(rows, offs), weights, strict=True)
    return torch.cat([pointwise(own, weight.T) for own, weight in pairs if len(own)])


@torch.library.custom_op("peers::grouped_gradient", mutates_args=())
def grouped_gradient(gradient: Tensor, rows: Tensor, ends: Tensor) -> Tensor:
    """Outputs by inputs, as the weights are stored."""
    pairs = zip(by_expert(gradient, ends), by_expert(rows, ends), strict=True)
    result = rows.new_empty(len(ends), gradient.shape[1], rows.shape[1])
    for place, (its_gradient, own) in enumerate(pairs):
        result[place] = weight_gradient(its_gradient, own) if len(own) else 0
    return result


@grouped_product.register_fake
def _(rows: Tensor, weights: Tensor, offs: Tensor) -> Tensor:
    return rows.new_empty(rows.shape[0], weights.shape[2])


@grouped_gradient.register_fake
def _(gradient: Tensor, rows: Tensor, ends: Tensor) -> Tensor:
    return rows.new_empty(ends.shape[0], gradient.shape[1], rows.shape[1])


def remember(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:  # noqa: ANN401
    ctx.save_for_backward(*inputs)


def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
    rows, weights, ends = ctx.saved_tensors
    for_rows, for_weights, _ = ctx.needs_input_grad
    return (
        grouped_product(gradient, weights.mT, ends) if for_rows else None,
        grouped_gradient(gradient, rows, ends).mT if for_weights else None,
        None,
    )


grouped_product.register_autograd(backward, setup_context=remember)
