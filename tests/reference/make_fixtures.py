"""Writes tests/fixtures: small models, and what PyTorch and transformers compute from them.

Run it with the Python that modules/python.sh installs.
"""

import json
import random
import shutil
from pathlib import Path

import peer
import text_fixtures
import torch
import transformers
from safetensors.torch import save_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
VOCABULARY = 397
PADDING = 3

# Sizes that divide neither vectors nor blocks, so that every tail is used.
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 36,
    "intermediate_size": 52,
    "num_hidden_layers": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.12,
}

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}

OLDER_ROPE = {"rope_parameters": None, "rope_theta": 5000.0}
ROPE_CHANGES = {
    "default": OLDER_ROPE,
    "linear": OLDER_ROPE | {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "dynamic": OLDER_ROPE
    | {"max_position_embeddings": 128, "rope_scaling": {"type": "dynamic", "factor": 2.0}},
    "llama3": OLDER_ROPE | {"rope_scaling": LLAMA3_ROPE},
    "yarn": {
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1000.0,
            "factor": 4.0,
            "original_max_position_embeddings": 256,
        }
    },
    "yarn_tuned": {
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1000.0,
            "factor": 4.0,
            "original_max_position_embeddings": 256,
            "beta_fast": 16.0,
            "beta_slow": 2.0,
            "truncate": False,
            "mscale": 2.0,
            "mscale_all_dim": 0.5,
        }
    },
    "longrope": {
        "rope_parameters": {
            "rope_type": "longrope",
            "rope_theta": 1000.0,
            "original_max_position_embeddings": 128,
            "short_factor": [1.0, 1.1, 1.2, 1.5, 2.0],
            "long_factor": [1.0, 2.0, 3.0, 5.0, 8.0],
        }
    },
}

RECIPES = {
    "tied": peer.Recipe(5, 2, 12, 3e-3, "cosine", warmup_steps=3, weight_decay=0.1),
    "untied": peer.Recipe(
        7, 3, 12, 2e-3, "linear", beta1=0.8, beta2=0.95, eps=1e-6, weight_decay=0.5, clip_norm=0
    ),
    "aligned": peer.Recipe(6, 3, 12, 2e-3, "constant"),
}


def make_rows(lengths: list[int], seed: int) -> list[peer.Row]:
    """Rows with a pattern to learn, some of them behind a prompt that is not a target."""
    generator = random.Random(seed)
    rows = []
    for length in lengths:
        start, stride = generator.randrange(VOCABULARY), generator.choice([1, 2, 5])
        ids = [(start + stride * i) % VOCABULARY for i in range(length)]
        ids[generator.randrange(length)] = PADDING
        prompt = generator.choice([0, length // 3])
        rows.append({"input_ids": ids, "labels": [peer.NO_TARGET] * prompt + ids[prompt:]})
    return rows


def write_lines(name: str, rows: list[peer.Row]) -> None:
    lines = [json.dumps(row, separators=(",", ":")) + "\n" for row in rows]
    (FIXTURES / name).write_text("".join(lines))


def save_model(name: str, dtype: torch.dtype, shard_size: str, **settings: object) -> None:
    torch.manual_seed(len(name))
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHAPE | settings))
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() == 1:
                weight.uniform_(0.5, 1.5)
    model.to(dtype).save_pretrained(FIXTURES / name, max_shard_size=shard_size)


def training_reference(name: str, rows: list[peer.Row], long_rows: list[peer.Row]) -> dict:
    model = peer.load(FIXTURES / name)
    result = {"options": RECIPES[name].options(), "long_loss": peer.evaluate(model, long_rows)}
    peer.backpropagate(model, rows + long_rows)
    gradients = {key: weight.grad for key, weight in model.named_parameters()}
    (FIXTURES / f"{name}-gradients").mkdir()
    save_file(gradients, FIXTURES / f"{name}-gradients" / "model.safetensors")
    result["steps"] = peer.train(model, rows, RECIPES[name])
    result["final_loss"] = peer.evaluate(model, rows)
    return result


def rope_reference(changes: dict, rows: list[peer.Row]) -> dict:
    settings = json.loads((FIXTURES / "tied/config.json").read_text()) | changes
    row_losses = []
    for row in rows:
        # A fresh model for each row, since dynamic scaling remembers the rows before.
        config = transformers.LlamaConfig(**json.loads(json.dumps(settings)))
        model = transformers.LlamaForCausalLM.from_pretrained(
            FIXTURES / "tied", config=config, dtype=torch.float32
        )
        row_losses.append(peer.evaluate(model, [row]))
    return {"changes": changes, "row_losses": row_losses}


def schedule_reference(name: str, warmup: int) -> dict:
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    schedule = peer.make_schedule(optimizer, peer.Recipe(1, 1, 9, 1e-3, name, warmup))
    rates = []
    for _ in range(9):
        rates.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    return {"name": name, "warmup": warmup, "rates": rates}


def main() -> None:
    for name in [*RECIPES, *(f"{name}-gradients" for name in RECIPES), "text"]:
        shutil.rmtree(FIXTURES / name, ignore_errors=True)
    rows = make_rows([2, *random.Random(0).sample(range(3, 72), 22)], seed=1)
    long_rows = make_rows([900, 65, 333], seed=2)
    write_lines("rows.jsonl", rows)
    write_lines("long-rows.jsonl", long_rows)
    save_model(
        "tied",
        torch.bfloat16,
        "1GB",
        num_attention_heads=6,
        num_key_value_heads=2,
        head_dim=10,
        tie_word_embeddings=True,
        pad_token_id=PADDING,
        rope_parameters=LLAMA3_ROPE | {"rope_theta": 500000.0},
    )
    save_model("untied", torch.float16, "60KB", num_attention_heads=2, rms_norm_eps=1e-3)
    # Round sizes, for which a GPU joins projections, moves whole packs and calls cuDNN.
    round_sizes = {"vocab_size": 400, "hidden_size": 32, "intermediate_size": 64, "head_dim": 16}
    save_model(
        "aligned",
        torch.bfloat16,
        "1GB",
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        **round_sizes,
    )
    expected = {name: training_reference(name, rows, long_rows) for name in RECIPES}
    expected["rope"] = {name: rope_reference(c, long_rows) for name, c in ROPE_CHANGES.items()}
    expected["schedules"] = [
        schedule_reference(name, warmup)
        for name in ("constant", "linear", "cosine", "polynomial")
        for warmup in (0, 3)
    ]
    expected["made_with"] = {"torch": torch.__version__, "transformers": transformers.__version__}
    (FIXTURES / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    text_fixtures.write(FIXTURES, VOCABULARY)


if __name__ == "__main__":
    main()
