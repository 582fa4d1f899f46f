"""Whole files of each family, both ways: weights that transformers saved, and our exports."""

import json

import family_fixtures
import pytest
import transformers
from test_live import lockstep, write_lines

# With a vast epsilon, AdamW's first step moves each weight by lr / eps times its gradient.
PROBE = [
    "--steps=1",
    "--clip-norm=0",
    "--eps=1e12",
    "--lr=1e18",
    "--global-batch=99",
    f"--micro-batch={family_fixtures.RECIPE.micro_batch}",
    "--shuffle=false",
    "--threads=1",
]
CASES = [
    name
    for name, (folder, _, targets) in family_fixtures.CASES.items()
    if targets is None and not folder.startswith("phi3small")
]


def rows_of(name):
    return [json.loads(line) for line in (family_fixtures.FIXTURES / name).read_text().splitlines()]


@pytest.mark.parametrize("name", CASES)
def test_every_element_of_every_gradient(name, tmp_path):
    folder, labels, _ = family_fixtures.CASES[name]
    model = family_fixtures.build(folder, labels, None)
    if labels:
        model.config.id2label = {label: str(label) for label in range(labels)}
        model.config.label2id = {str(label): label for label in range(labels)}
    model.save_pretrained(tmp_path / "model")
    rows = rows_of("labelled-rows.jsonl" if labels else "rows.jsonl")[:5]
    data = [
        "--data",
        write_lines(tmp_path / "rows.jsonl", rows),
        "--task",
        "classify" if labels else "lm",
    ]
    lockstep(1, "train", "--model", tmp_path / "model", *data, *PROBE, "--out", tmp_path / "run")

    moved, report = type(model).from_pretrained(tmp_path / "run/model", output_loading_info=True)
    assert not any(report.values()), report
    family_fixtures.backpropagate(model, rows, 1, 0)
    largest = max(weight.grad.abs().max() for weight in model.parameters())
    for (key, weight), after in zip(model.named_parameters(), moved.parameters(), strict=True):
        error = ((weight - after) * 1e-6 - weight.grad).abs().max()
        # The gradient of a key's bias is zero but for rounding.
        assert error < 1e-4 * max(weight.grad.abs().max(), 1e-2 * largest), key


def test_greedy_text_of_a_real_model(tmp_path):
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompts = ["The capital of France is", "def main():", "长城位于"]
    lines = lockstep(
        2,
        "generate",
        "--model",
        name,
        "--prompt",
        *prompts,
        "--max-new-tokens=16",
        "--zero=3",
        "--generate-batch=2",
    )
    for prompt, line in zip(prompts, lines, strict=True):
        ids = tokenizer(prompt, return_tensors="pt")
        wanted = model.generate(**ids, max_new_tokens=16, do_sample=False)[
            0, ids.input_ids.shape[1] :
        ]
        assert line["answer"] == tokenizer.decode(wanted, skip_special_tokens=True)
