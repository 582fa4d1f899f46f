"""Writes tests/fixtures/families/expected.json: what transformers and PEFT compute for each family.

Weights come from a formula, and each gradient is kept as its norm and a few random projections.
"""

import json
import random
import sys
from pathlib import Path

import peer
import peft
import torch
import transformers
from bf16_rounding import rounding
from counter_random import pattern, same_dropout
from phi3_small import Phi3Small

FIXTURES = Path(__file__).parents[1] / "fixtures"
FAMILIES = FIXTURES / "families"
RECIPE = peer.Recipe(6, 4, 6, 2e-3, "linear", warmup_steps=1, weight_decay=0.1)
ADAPTER_RATE = 0.25
PROJECTIONS = 4
NEW_TOKENS = 12

# The rows of these tokens train with the adapter; 1 is OPT's padding token.
TRAINED_TOKENS = [1, 7, 8, 9, 40, 396]

# By name: the config's folder, the number of labels, and LoRA's targets.
CASES = {
    folder.name: (folder.name, 0, None) for folder in sorted(FAMILIES.iterdir()) if folder.is_dir()
} | {
    "bert": ("bert", 3, None),
    "bert_lora": ("bert", 3, "all-linear"),
    "roberta": ("roberta", 3, None),
    "gemma4_lora": ("gemma4", 0, "all-linear"),
    "gpt_oss_lora": ("gpt_oss", 0, "q_proj,experts.gate_up_proj,experts.down_proj"),
    "qwen3_next_classifier_lora": ("qwen3_next", 3, "in_proj_qkvz,out_proj,experts.gate_up_proj"),
    "gpt2_classifier": ("gpt2", 3, None),
    "gpt2_lora": ("gpt2", 0, "c_attn,mlp.c_proj"),
    "llama_lora": ("llama", 0, "all-linear"),
    "opt_projected_lora": ("opt_projected", 0, "all-linear"),
    "phi3small_lora": ("phi3small", 0, "query_key_value,dense,up_proj,down_proj"),
    "qwen3_classifier_lora": ("qwen3", 3, "q_proj,v_proj"),
    "llama_tokens": ("llama", 0, "q_proj"),
    "opt_projected_tokens": ("opt_projected", 0, "fc2"),
    "qwen2_tokens": ("qwen2", 0, "down_proj"),
}


def trained_tensors(model):
    """By the names that Lockstep and the files give them."""
    tensors = {}
    for name, weight in model.named_parameters():
        if "modules_to_save" in name:
            name = name.removeprefix("base_model.model.").replace(".modules_to_save", "")
        if weight.requires_grad:
            tensors[name.replace(".default.", ".").removesuffix(".default")] = weight
    return tensors


def by_expert(name, tensor, model):
    """Lockstep has a tensor for each expert, where transformers and PEFT stack them."""
    if ".experts." not in name:
        return {name: tensor}
    count = model.config.num_experts
    parts = tensor
    if "lora_A" in name:
        parts = tensor.view(count, -1, tensor.shape[-1])
    elif "lora_B" in name:
        parts = tensor.view(tensor.shape[0], -1, count).permute(2, 0, 1)
    return {f"{name}[{number}]": part for number, part in enumerate(parts)}


def constants(model):
    if isinstance(model, peft.PeftModel):
        return {}
    return {name: value for name, value in model.named_buffers() if name.endswith("layer_scalar")}


@torch.no_grad()
def set_weights(model):
    for whole_name, whole in (trained_tensors(model) | constants(model)).items():
        for name, weight in by_expert(whole_name, whole, model).items():
            is_gain = bool((weight == 1).all())
            weight.copy_(is_gain + 0.25 * pattern(name, 0, weight.shape))


def adapter_rate(targets):
    """PEFT has no dropout for the adapters of experts."""
    return 0.0 if "experts." in targets else ADAPTER_RATE


def build(folder, labels, targets, tokens=None):
    settings = json.loads((FAMILIES / folder / "config.json").read_text())
    if settings["model_type"] == "phi3small":
        model = Phi3Small(settings)
    else:
        config = transformers.AutoConfig.from_pretrained(FAMILIES / folder)
        config.num_labels = labels or 2
        kind = (
            transformers.AutoModelForSequenceClassification
            if labels
            else transformers.AutoModelForCausalLM
        )
        model = kind.from_config(
            config, attn_implementation="eager", experts_implementation="eager"
        )
    set_weights(model)
    if targets is None:
        return model
    parameters = [name for name in targets.split(",") if name.startswith("experts.")]
    modules = [name for name in targets.split(",") if name not in parameters]
    lora = peft.LoraConfig(
        r=3,
        lora_alpha=5,
        lora_dropout=adapter_rate(targets),
        target_modules=targets if targets == "all-linear" else modules,
        target_parameters=parameters or None,
        task_type="SEQ_CLS" if labels else None,
        fan_in_fan_out=folder == "gpt2",
        trainable_token_indices=tokens
        if tokens is None or config.tie_word_embeddings
        else {"embed_tokens": tokens, "lm_head": tokens},
    )
    model = peft.get_peft_model(model, lora)
    set_weights(model)
    return model


def outputs_of(model, row):
    names = ["input_ids", "token_type_ids"] if hasattr(model, "bert") else ["input_ids"]
    return model(**{name: torch.tensor([row[name]]) for name in names})


def balance_loss(model, outputs):
    """That of transformers for each micro-batch, and then their mean."""
    config = model.config
    of_layers = sys.modules[type(model).__module__].load_balancing_loss_func
    losses = []
    for first in range(0, len(outputs), RECIPE.micro_batch):
        rows = [output.router_logits for output in outputs[first : first + RECIPE.micro_batch]]
        layers = tuple(torch.cat(layer) for layer in zip(*rows, strict=True))
        losses.append(of_layers(layers, config.num_experts, config.num_experts_per_tok))
    return config.router_aux_loss_coef * sum(losses) / len(losses)


def balances(model):
    return hasattr(model, "config") and getattr(model.config, "output_router_logits", False)


def backpropagate(model, rows, step, first):
    model.train().zero_grad()
    classifies = "label" in rows[0]
    targets = len(rows) if classifies else peer.count_targets(rows)
    losses, outputs = [], []
    for example, row in enumerate(rows, first):
        with same_dropout(step, example, ADAPTER_RATE):
            outputs.append(outputs_of(model, row))
        logits = outputs[-1].logits[0]
        wanted = torch.tensor(row["label"] if classifies else [*row["labels"][1:], peer.NO_TARGET])
        losses.append(torch.nn.functional.cross_entropy(logits, wanted, reduction="sum") / targets)
        # Both losses reach a router's logits, whose gradient is rounded once in bf16.
        if not balances(model):
            losses[-1].backward()
    if balances(model):
        losses.append(balance_loss(model, outputs))
        sum(losses).backward()
    return sum(loss.item() for loss in losses)


@torch.no_grad()
def continuation(model, prompt):
    ids = torch.tensor([prompt])
    if hasattr(model, "generation_config"):
        settings = {"do_sample": False, "eos_token_id": None, "pad_token_id": 0}
        if balances(model):
            settings["output_router_logits"] = False
        # With a cache, transformers 5.17 forgets the whole prompt where long rope sets in.
        settings["use_cache"] = model.config.model_type != "phi3"
        ids = model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=NEW_TOKENS,
            **settings,
        )
    while ids.shape[1] < len(prompt) + NEW_TOKENS:
        ids = torch.cat([ids, model(ids).logits[:, -1:].argmax(-1)], dim=1)
    return ids[0, len(prompt) :].tolist()


def rounded(value):
    return float(f"{value:.7g}")


def summary(name, gradient):
    gradient = gradient.double()
    sums = [(gradient * pattern(name, 1 + i, gradient.shape)).sum() for i in range(PROJECTIONS)]
    return [rounded(value.item()) for value in (gradient.norm(), *sums)]


def loss_and_gradients(model, rows):
    loss = backpropagate(model, rows, 1, 0)
    gradients = {name: torch.zeros_like(value) for name, value in constants(model).items()}
    for name, tensor in trained_tensors(model).items():
        gradients |= by_expert(name, tensor.grad, model)
    return {"loss": loss, "gradients": {name: summary(name, t) for name, t in gradients.items()}}


def reference(name, prompts):
    folder, labels, targets = CASES[name]
    tokens = TRAINED_TOKENS if name.endswith("_tokens") else None
    data = "labelled-rows.jsonl" if labels else "rows.jsonl"
    rows = [json.loads(line) for line in (FIXTURES / data).read_text().splitlines()]
    options = ["--task=classify"] if labels else []
    if targets:
        options += [
            "--lora-rank=3",
            "--lora-alpha=5",
            f"--lora-dropout={adapter_rate(targets)}",
            f"--lora-targets={targets}",
        ]
    if tokens:
        options.append("--lora-tokens=" + ",".join(map(str, tokens)))
    result = {"folder": folder, "data": data, "options": options}

    model = build(folder, labels, targets, tokens).eval()
    if labels:
        result["logits"] = [
            rounded(x) for row in rows for x in outputs_of(model, row).logits[0].tolist()
        ]
    else:
        result["greedy"] = [continuation(model, prompt) for prompt in prompts]
    result |= loss_and_gradients(model, rows)
    steps = peer.train(model, rows, RECIPE, backpropagate)
    result["steps"] = [[rounded(step["loss"]), rounded(step["grad_norm"])] for step in steps]

    model = build(folder, labels, targets, tokens)
    with rounding(model):
        result["bf16"] = loss_and_gradients(model, rows)
    return result


def sampling_reference(temperature, top_k, top_p):
    logits = torch.tensor([[0.5, 2.0, -1.0, 1.0, 1.0, 0.0, 1.5, -3.0]])
    warpers = [
        transformers.TemperatureLogitsWarper(temperature),
        transformers.TopKLogitsWarper(top_k or 8),
        transformers.TopPLogitsWarper(top_p),
    ]
    probabilities = transformers.LogitsProcessorList(warpers)(None, logits).softmax(-1)
    return {
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "logits": logits[0].tolist(),
        "probabilities": [rounded(x) for x in probabilities[0].tolist()],
    }


def labelled_rows():
    generator = random.Random(3)
    rows = []
    for _ in range(17):
        length = generator.randrange(2, 40)
        first = generator.randrange(1, length + 1)
        ids = [generator.randrange(4, 397) for _ in range(length)]
        types = [0] * first + [1] * (length - first)
        rows.append({"input_ids": ids, "token_type_ids": types, "label": ids[0] % 3})
    return rows


def main():
    compact = {"separators": (",", ":")}
    lines = [json.dumps(row, **compact) + "\n" for row in labelled_rows()]
    (FIXTURES / "labelled-rows.jsonl").write_text("".join(lines))
    prompts = [random.Random(length).sample(range(4, 397), length) for length in (1, 30, 11)]
    expected = {"recipe": RECIPE.options(), "prompts": prompts}
    samplings = [(1.0, 0, 1.0), (0.5, 3, 1.0), (2.0, 0, 0.8), (0.7, 5, 0.6), (1.0, 0, 0.01)]
    expected["samplings"] = [sampling_reference(*settings) for settings in samplings]
    expected |= {name: reference(name, prompts) for name in CASES}
    entries = [
        f"{json.dumps(name)}:{json.dumps(value, **compact)}" for name, value in expected.items()
    ]
    (FAMILIES / "expected.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    main()
