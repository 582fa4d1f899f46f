"""Makes a PyTorch model round to bf16 wherever Lockstep's CPU kernels store that type.

Those are the weights and the factors of every matrix product, in both passes. The residual stream,
the logits, and everything inside a norm, an activation or a softmax stay wide.
"""

import math
import re
import sys
from contextlib import contextmanager
from unittest import mock

import peft
import phi3_small
import torch
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

HEAD = re.compile(r"\b(lm_head|score|classifier|classifier\.out_proj|router\.proj)$")
WRITES_RESIDUAL_STREAM = re.compile(
    r"\.(o_proj|(?<!classifier\.)out_proj|c_proj|down_proj|fc2|dense_4h_to_h|project_in"
    r"|per_layer_projection|(output|self_attn|attention)\.dense)$"
)


def bf16(x):
    return x.to(torch.bfloat16).to(x.dtype)


def round_value(x):
    return x + (bf16(x) - x).detach()


def round_gradient(x):
    x = x.clone()
    if x.requires_grad:
        x.register_hook(bf16)
    return x


def round_both(x):
    return round_gradient(round_value(x))


def round_linear(name, layer):
    """Inside a mixer or a feed-forward, values and gradients are bf16. Outside, they are wide."""
    writes_stream = WRITES_RESIDUAL_STREAM.search(name)
    input_is_inside = writes_stream and not name.endswith("project_in")
    output_is_inside = not writes_stream and not HEAD.search(name)
    round_input = round_both if input_is_inside else round_value
    round_output = round_both if output_is_inside else round_gradient
    has_adapter = isinstance(layer, peft.tuners.lora.Linear)
    product = layer.base_layer.forward if has_adapter else layer.forward

    def forward(x):
        x = round_input(x)
        y = round_output(product(round_input(x)))
        if not has_adapter:
            return y
        inner = round_both(layer.lora_A.default(round_both(layer.lora_dropout.default(x))))
        inner = round_both(inner * layer.scaling["default"])
        return round_output(y + layer.lora_B.default(inner))

    layer.forward = forward


def round_experts(module):
    """PEFT wraps the module once for each tensor that has an adapter."""
    adapters, experts = {}, module
    while isinstance(experts, peft.tuners.lora.ParamWrapper):
        adapters[experts.parameter_name], experts = experts, experts.base_layer

    def layer(name, number, x, round_output):
        weight = getattr(experts, name)[number]
        y = x @ (weight if experts.is_transposed else weight.T)
        y = round_output(y + getattr(experts, name + "_bias")[number] if experts.has_bias else y)
        if name not in adapters:
            return y
        adapter, count = adapters[name], experts.num_experts
        a = adapter.lora_A.default.weight.view(count, -1, x.shape[-1])[number]
        b = adapter.lora_B.default.weight.view(y.shape[-1], -1, count)[..., number]
        return round_output(y + round_both(round_both(x @ a.T) * adapter.scaling["default"]) @ b.T)

    def forward(x, choices, weights):
        output = torch.zeros_like(x)
        for number in choices.unique():
            tokens, places = torch.where(choices == number)
            inner = layer("gate_up_proj", number, round_value(x[tokens]), round_both)
            y = layer("down_proj", number, round_both(experts._apply_gate(inner)), round_gradient)
            output = output.index_add(0, tokens, y * weights[tokens, places, None])
        return output

    module.forward = forward


def round_input_of(module, change=round_value):
    module.register_forward_pre_hook(lambda _module, inputs: (change(inputs[0]), *inputs[1:]))


def round_gated_norm(norm):
    def forward(x, gate):
        x = round_both(x)
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + norm.variance_epsilon)
        return round_both(x * norm.weight) * functional.silu(gate)

    norm.forward = forward


def round_modules(name, module):
    kind = type(module).__name__
    is_linear = isinstance(module, torch.nn.Linear | Conv1D | peft.tuners.lora.Linear)
    if kind == "RobertaClassificationHead":
        round_input_of(module.dropout)
    elif is_linear or HEAD.search(name):
        round_linear(name, module)
        return
    if name.endswith(".experts"):
        round_experts(module)
        return
    if kind.endswith("TopKRouter"):
        round_input_of(module)
    if kind == "Gemma4TextRouter":
        factor = module.scalar_root_size
        round_input_of(module.proj, lambda x: round_value(x / factor) * factor)
    if kind.endswith("RMSNormGated"):
        round_gated_norm(module)
    if hasattr(module, "layer_scalar"):
        module.layer_scalar.data = bf16(module.layer_scalar)
    if name.endswith(".v_norm"):  # Blocks that share its values add up their gradients.
        module.register_forward_hook(lambda _module, _inputs, y: round_both(y))
    # These feed a head with no linear layer between.
    if name.endswith((".pooler", ".final_layernorm")):
        module.register_forward_hook(lambda _module, _inputs, y: round_value(y))
    for child_name, child in module.named_children():
        round_modules(f"{name}.{child_name}", child)


class Attention(torch.autograd.Function):
    """As in FlashAttention, the softmax's backward pass reads the output that was stored."""

    @staticmethod
    def forward(context, queries, keys, values, mask, kept):
        scale = queries.shape[-1] ** -0.5
        weights = (queries @ keys.mT * scale + mask).softmax(-1)
        output = bf16(weights * kept @ values)
        context.save_for_backward(queries * scale, keys * scale, values, weights, kept, output)
        return output

    @staticmethod
    def backward(context, d_output):
        queries, keys, values, weights, kept, output = context.saved_tensors
        mean = (d_output * output).sum(-1, keepdim=True)
        d_scores = weights * (d_output @ values.mT * kept - mean)
        return d_scores @ keys, d_scores.mT @ queries, (weights * kept).mT @ d_output, None, None


def attend(queries, keys, values, mask, dropout=0.0):
    """By head, token and element."""
    group = queries.shape[-3] // keys.shape[-3]
    keys, values = (round_both(x).repeat_interleave(group, -3) for x in (keys, values))
    kept = functional.dropout(queries.new_ones(*queries.shape[:-1], keys.shape[-2]), dropout)
    return Attention.apply(round_both(queries), keys, values, mask, kept)


def attend_with_extras(queries, keys, values, mask, cap, sinks):
    """Sinks scale an output that has been stored."""
    group = queries.shape[-3] // keys.shape[-3]
    keys, values = (round_both(x).repeat_interleave(group, -3) for x in (keys, values))
    scores = round_both(queries) @ keys.mT * queries.shape[-1] ** -0.5
    scores = (scores if cap is None else cap * torch.tanh(scores / cap)) + mask
    output = round_value(scores.softmax(-1) @ values)
    if sinks is None:
        return output
    return output * torch.sigmoid(scores.logsumexp(-1, keepdim=True) - sinks[:, None, None])


def transformers_attention(module, queries, keys, values, mask, scaling, dropout, **extras):
    if module.config.model_type == "opt":  # It has scaled its queries already.
        queries, scaling = queries / module.scaling, module.scaling
    queries = round_both(queries) * (scaling * math.sqrt(queries.shape[-1]))
    cap, sinks = extras.get("softcap"), extras.get("s_aux")
    if cap is None and sinks is None:
        output = attend(queries, keys, values, 0 if mask is None else mask, dropout)
    else:
        output = attend_with_extras(queries, keys, values, mask, cap, sinks)
    return output.transpose(1, 2), None


def phi3_small_attention(queries, keys, values, rotate, scale, visible):
    factor = scale * math.sqrt(queries.shape[-1])
    # Both passes rotate first and scale second, so the backward pass needs a path of its own.
    value = bf16(bf16(rotate(queries)) * factor)
    path = rotate(round_gradient(queries * factor))
    queries = value.detach() + (path - path.detach())
    return attend(queries, rotate(keys), values, torch.where(visible, 0.0, -math.inf))


@contextmanager
def rounding(model):
    """Changes the model for good. Its sums are in fp64, so they add no noise of their own."""
    for weight in model.double().parameters():
        weight.data = bf16(weight.data)
    round_modules("", model)
    base = model.get_base_model() if isinstance(model, peft.PeftModel) else model
    base.register_forward_hook(
        lambda _module, _inputs, output: setattr(output, "logits", round_gradient(output.logits))
    )

    source = sys.modules[type(base).__module__]
    rotate = getattr(source, "apply_rotary_pos_emb", None)
    replacements = {
        "eager_attention_forward": transformers_attention,
        "apply_rotary_pos_emb": lambda q, k, *rest: rotate(round_both(q), round_both(k), *rest),
    }
    if "gemma4" in source.__name__:
        replacements["apply_rotary_pos_emb"] = lambda x, *rest, **named: round_gradient(
            rotate(round_both(x), *rest, **named)
        )
    if hasattr(source, "l2norm"):
        convolve, normalise = source.causal_conv1d_fn, source.l2norm
        replacements["causal_conv1d_fn"] = lambda *given, **named: round_both(
            convolve(*given, **named)
        )
        replacements["l2norm"] = lambda x, **named: (
            round_both(normalise(x, **named) * x.shape[-1] ** 0.5) / x.shape[-1] ** 0.5
        )
    if source is phi3_small:
        replacements = {"attend": phi3_small_attention}
    with mock.patch.multiple(source, create=True, **replacements):
        yield
