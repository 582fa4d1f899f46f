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


def with_gradient_of(value, path):
    """For where the backward pass is not the forward pass reversed, and so rounds elsewhere."""
    return value + (path - path.detach())


def scale_gradient(x, factor):
    return with_gradient_of(x.detach(), x * factor)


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

    def bias(name, number):
        return getattr(experts, name + "_bias")[number] if experts.has_bias else torch.zeros(1)

    def layer(name, number, x, round_output, take=lambda weight: weight):
        weight = take(getattr(experts, name)[number])
        product = round_gradient(x) if name == "down_proj" else x
        product = product @ (weight if experts.is_transposed else weight.T)
        y = round_output(product + take(bias(name, number)))
        if name not in adapters:
            return y
        adapter, count = adapters[name], experts.num_experts
        a = take(adapter.lora_A.default.weight).view(count, -1, x.shape[-1])[number]
        b = take(adapter.lora_B.default.weight).view(y.shape[-1], -1, count)[..., number]
        return round_output(y + round_both(round_both(x @ a.T) * adapter.scaling["default"]) @ b.T)

    def weighted_output(number, inner, weights):
        """The routing weight scales the input's gradient after the product, the others before."""
        y = layer("down_proj", number, inner.detach(), round_gradient) * weights.detach()
        path = layer(
            "down_proj", number, round_gradient(inner * weights), torch.clone, torch.detach
        )
        path = path + weights * bias("down_proj", number).detach()
        return round_gradient(with_gradient_of(y, path))

    def forward(x, choices, weights):
        output = torch.zeros_like(x)
        for number in choices.unique():
            tokens, places = torch.where(choices == number)
            inner = layer("gate_up_proj", number, round_value(x[tokens]), round_both)
            inner = round_both(experts._apply_gate(inner))
            y = weighted_output(number, inner, weights[tokens, places, None])
            output = output.index_add(0, tokens, y)
        return output

    module.forward = forward


def round_input_of(module, change=round_value):
    module.register_forward_pre_hook(lambda _module, inputs: (change(inputs[0]), *inputs[1:]))


def round_output_of(module, change):
    module.register_forward_hook(lambda _module, _inputs, y: change(y))


def round_gradient_of_logits(routed):
    if routed[0].requires_grad:
        routed[0].register_hook(bf16)


def score_factor(attention):
    return attention.scaling * math.sqrt(attention.head_dim)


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
        round_output_of(module, round_gradient_of_logits)
    if kind.endswith("SparseMoeBlock"):
        round_output_of(module, round_gradient)
    if name.endswith((".post_feedforward_layernorm", ".k_norm", ".v_norm")):
        round_input_of(module, round_gradient)
    if hasattr(module, "q_proj"):  # Both passes rotate first and scale second.
        round_output_of(
            getattr(module, "q_norm", module.q_proj),
            lambda y: scale_gradient(round_gradient(y), score_factor(module)),
        )
    if kind == "Gemma4TextRouter":
        factor = module.scalar_root_size
        round_input_of(module.proj, lambda x: round_value(x / factor) * factor)
    if kind.endswith("RMSNormGated"):
        round_gated_norm(module)
    if hasattr(module, "layer_scalar"):
        module.layer_scalar.data = bf16(module.layer_scalar)
    if name.endswith(".v_norm"):  # Blocks that share its values add up their gradients.
        round_output_of(module, round_both)
    # These feed a head with no linear layer between.
    if name.endswith((".pooler", ".final_layernorm")):
        round_output_of(module, round_value)
    for child_name, child in module.named_children():
        round_modules(f"{name}.{child_name}", child)


class WeightedValues(torch.autograd.Function):
    """As in FlashAttention, the softmax's backward pass reads the output that was stored."""

    @staticmethod
    def forward(context, scores, values, kept, sinks):
        weights = scores.softmax(-1)
        share = torch.sigmoid(scores.logsumexp(-1, keepdim=True) - sinks)
        output = bf16(bf16(weights * kept @ values) * share)  # Sinks scale what has been stored.
        context.save_for_backward(values, weights * share, kept, output, 1 - share)
        return output

    @staticmethod
    def backward(context, d_output):
        values, weights, kept, output, sunk = context.saved_tensors
        mean = (d_output * output).sum(-1, keepdim=True)
        d_scores = weights * (d_output @ values.mT * kept - mean)
        return d_scores, (weights * kept).mT @ d_output, None, -sunk * mean


def attend(queries, keys, values, mask, dropout=0.0, cap=None, sinks=None):
    """By head, token and element."""
    group = queries.shape[-3] // keys.shape[-3]
    keys, values = (round_both(x).repeat_interleave(group, -3) for x in (keys, values))
    kept = functional.dropout(queries.new_ones(*queries.shape[:-1], keys.shape[-2]), dropout)
    scores = round_both(queries) @ keys.mT * queries.shape[-1] ** -0.5
    scores = (scores if cap is None else cap * torch.tanh(scores / cap)) + mask
    sinks = torch.tensor(-math.inf) if sinks is None else sinks[:, None, None]
    return round_gradient(WeightedValues.apply(scores, values, kept, sinks))


def transformers_attention(module, queries, keys, values, mask, scaling, dropout, **extras):
    if module.config.model_type == "opt":  # It has scaled its queries already.
        queries, scaling = queries / module.scaling, module.scaling
    queries = round_both(queries)
    if hasattr(module, "q_proj"):
        queries = scale_gradient(queries, 1 / score_factor(module))
    queries = queries * (scaling * math.sqrt(queries.shape[-1]))
    mask = 0 if mask is None else mask
    output = attend(
        queries, keys, values, mask, dropout, extras.get("softcap"), extras.get("s_aux")
    )
    return output.transpose(1, 2), None


def phi3_small_attention(queries, keys, values, rotate, scale, visible):
    factor = scale * math.sqrt(queries.shape[-1])
    # Both passes rotate first and scale second, so the backward pass needs a path of its own.
    value = bf16(bf16(rotate(queries)) * factor)
    path = rotate(round_gradient(queries * factor))
    queries = with_gradient_of(value.detach(), path)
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
        copies = base.config.linear_num_value_heads // base.config.linear_num_key_heads

        def normalise_once(x, **named):
            """A key head's gradient is rounded after the sum over its value heads."""
            factor = x.shape[-1] ** 0.5
            heads = round_both(normalise(x[:, ::copies], **named) * factor) / factor
            return heads.repeat_interleave(copies, 1)

        replacements["l2norm"] = normalise_once
    if source is phi3_small:
        replacements = {"attend": phi3_small_attention}
    with mock.patch.multiple(source, create=True, **replacements):
        yield
