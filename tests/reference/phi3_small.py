"""Phi-3-small in plain PyTorch, written from a description of the architecture.

Microsoft's own code needs CUDA and Triton, so this stands in for it. It takes one row at a time.
"""

import math
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional


def rotary_tables(config, length):
    size = config.hidden_size // config.num_attention_heads
    frequencies = config.rope_embedding_base ** (-torch.arange(0, size, 2) / size)
    scaling, amplitude = getattr(config, "rope_scaling", None), 1.0
    if scaling is None:
        frequencies = frequencies * config.rope_position_scale
    elif length <= scaling["original_max_position_embeddings"]:
        frequencies = frequencies / torch.tensor(scaling["short_factor"])
        amplitude = scaling.get("short_mscale", 1.0)
    else:
        frequencies = frequencies / torch.tensor(scaling["long_factor"])
        original = scaling["original_max_position_embeddings"]
        stretch = config.max_position_embeddings / original
        amplitude = math.sqrt(1 + math.log(stretch) / math.log(original))
    angles = torch.arange(length)[:, None] * frequencies
    return angles.cos() * amplitude, angles.sin() * amplitude


def visible(config, number, length):
    """By head, query and key."""
    position = torch.arange(length)
    causal = position[None, :] <= position[:, None]
    every = config.dense_attention_every_n_layers
    if every and (number + 1) % every == 0:
        return causal
    block = position // config.blocksparse_block_size
    heads, stride = config.num_attention_heads, config.blocksparse_vert_stride
    step = 0 if config.blocksparse_homo_head_pattern else max(1, stride // heads)
    local = block[:, None] - block[None, :] < config.blocksparse_num_local_blocks
    vertical = (block + torch.arange(heads)[:, None, None] * step + 1) % stride == 0
    return causal & (local | vertical)


def attend(queries, keys, values, rotate, scale, visible):
    """By head, token and element."""
    keys, values = (t.repeat_interleave(len(queries) // len(t), 0) for t in (keys, values))
    scores = rotate(queries) @ rotate(keys).mT * scale
    return scores.masked_fill(~visible, -math.inf).softmax(-1) @ values


class Attention(nn.Module):
    def __init__(self, config, number):
        super().__init__()
        self.config, self.number = config, number
        self.size = config.hidden_size // config.num_attention_heads
        heads = config.num_attention_heads + 2 * config.num_key_value_heads
        self.query_key_value = nn.Linear(config.hidden_size, heads * self.size)
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)

    def forward(self, x):
        config, length = self.config, len(x)
        groups = self.query_key_value(x).view(length, config.num_key_value_heads, -1, self.size)
        queries, keys, values = (
            t.flatten(1, 2).transpose(0, 1) for t in groups.tensor_split([-2, -1], dim=2)
        )
        cos, sin = rotary_tables(config, length)

        def rotate(heads):
            low, high = heads.chunk(2, dim=-1)
            return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)

        scale = (
            config.mup_attn_multiplier / self.size if config.mup_use_scaling else self.size**-0.5
        )
        heads = attend(queries, keys, values, rotate, scale, visible(config, self.number, length))
        return self.dense(heads.transpose(0, 1).flatten(1))


class FeedForward(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.limit = config.gegelu_limit
        self.up_proj = nn.Linear(config.hidden_size, 2 * config.ff_intermediate_size)
        self.down_proj = nn.Linear(config.ff_intermediate_size, config.hidden_size)

    def forward(self, x):
        both = self.up_proj(x)
        gate = both[:, 0::2].clamp(max=self.limit)
        linear = both[:, 1::2].clamp(-self.limit, self.limit)
        return self.down_proj(gate * torch.sigmoid(1.702 * gate) * (linear + 1))


class Block(nn.Module):
    def __init__(self, config, number):
        super().__init__()
        self.input_layernorm = nn.LayerNorm(config.hidden_size, config.layer_norm_epsilon)
        self.self_attn = Attention(config, number)
        self.post_attention_layernorm = nn.LayerNorm(config.hidden_size, config.layer_norm_epsilon)
        self.mlp = FeedForward(config)
        self.dropout = nn.Dropout(config.ffn_dropout_prob)

    def forward(self, x):
        x = x + self.self_attn(self.input_layernorm(x))
        return x + self.dropout(self.mlp(self.post_attention_layernorm(x)))


class Phi3Small(nn.Module):
    """For vocabularies that end before the dummy tokens."""

    def __init__(self, settings):
        super().__init__()
        config = self.settings = SimpleNamespace(**settings)
        self.model = nn.Module()
        self.model.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.model.layers = nn.Sequential(
            *(Block(config, i) for i in range(config.num_hidden_layers))
        )
        self.model.final_layernorm = nn.LayerNorm(config.hidden_size, config.layer_norm_epsilon)

    def forward(self, input_ids):
        config, model = self.settings, self.model
        x = model.embed_tokens(input_ids[0])
        x = functional.dropout(x, config.embedding_dropout_prob, self.training)
        x = model.final_layernorm(model.layers(x * config.mup_embedding_multiplier))
        return SimpleNamespace(
            logits=(x @ model.embed_tokens.weight.T)[None] / config.mup_width_multiplier
        )
