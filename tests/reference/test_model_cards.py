"""An export's card, as the hub's library, a Markdown renderer and a shell read it."""

import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from test_live import PROGRAM, ROOT, lockstep, write_lines

FIXTURES = ROOT / "tests/fixtures"
ROWS = FIXTURES / "rows.jsonl"
RECIPE = ["--model", FIXTURES / "tied", "--data", ROWS, "--lr=0.01", "--threads=1"]
MARKDOWN = MarkdownIt("commonmark", {"html": True}).enable(["table", "strikethrough"])
OWN_TAGS = {"h1", "h2", "p", "ul", "li", "strong", "code", "pre"}
OWN_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
AWKWARD = "a'b\"c $(touch ran) `touch ran` <b> ![x](y) | *z* \\\n---\n```\n# d\r\u2028\u202e!e"


class Card(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.file = (folder / "README.md").read_text()
        card = ModelCard.load(folder / "README.md")
        self.data, self.tags, self.texts = card.data.to_dict(), [], []
        self.feed(MARKDOWN.render(card.text))
        self.blocks = [token for token in MARKDOWN.parse(card.text) if token.type == "fence"]

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def reproduce(export, **variables):
    """Runs the card's commands in an empty folder. They must give every byte, the card's too."""
    card = Card(export)
    assert set(card.tags) <= OWN_TAGS
    assert card.tags.count("h1") == 1
    [commands] = [block.content for block in card.blocks if block.info == "bash"]
    place = export.parent / f"again-{export.name}"
    place.mkdir()
    variables["PATH"] = f"{PROGRAM.parent}:{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", commands], cwd=place, env=os.environ | variables, check=True)
    assert files_in(place / "reproduced-model") == files_in(export)
    assert not (place / "ran").exists()
    return card


def test_the_best_step_and_an_earlier_one(tmp_path):
    run = tmp_path / "run"
    # The rate rises until it does harm.
    rising = ["--lr=1", "--warmup-steps=12", "--steps=8", "--precision=bf16", "--save-every=1"]
    evaluation = ["--eval-data", ROWS, "--eval-every=1", "--keep-best=loss"]
    lines = lockstep(1, "train", *RECIPE[:4], *rising, *evaluation, "--out", run)
    best = json.loads((run / "best.json").read_text())
    assert 1 < best["step"] < 8
    card = Card(run / "model")
    assert card.data["lockstep_digest"] == lines[best["step"] - 1]["digest"]
    assert str(best["loss"]) in card.texts
    assert str(lines[best["step"] - 1]["loss"]) in card.texts
    lockstep(1, "export", run, "--out", tmp_path / "best")
    assert files_in(tmp_path / "best") == files_in(run / "model")

    lockstep(1, "export", run / "checkpoints/step-00000008", "--out", tmp_path / "last")
    assert reproduce(tmp_path / "last").data["lockstep_digest"] == lines[-1]["digest"]
    shutil.copytree(run / "checkpoints/step-00000002", tmp_path / "alone")
    lockstep(1, "export", tmp_path / "alone", "--out", tmp_path / "second")
    card = Card(tmp_path / "second")
    assert card.data["lockstep_digest"] == lines[1]["digest"]
    assert "--stop-after 2" in card.blocks[0].content
    assert "presume" in card.file


def test_a_mean_over_a_change_of_recipe_and_another_run(tmp_path):
    run, other = tmp_path / "run", tmp_path / "other"
    lockstep(1, "train", *RECIPE, "--steps=4", "--save-every=1", "--stop-after=2", "--out", run)
    changed = ["--steps=5", "--global-batch=3", "--allow-recipe-change", "--save-every=1"]
    lockstep(1, "train", *RECIPE, *changed, "--out", run)
    lockstep(1, "train", *RECIPE, "--steps=2", "--seed=3", "--out", other)
    steps = [run / f"checkpoints/step-0000000{step}" for step in (1, 3, 5)]
    lockstep(1, "export", *steps, other, "--out", tmp_path / "mean")
    reproduce(tmp_path / "mean")


def test_users_text_stays_text(tmp_path, monkeypatch):
    home = tmp_path / "users-name"
    monkeypatch.setenv("HOME", str(home))
    model = shutil.copytree(FIXTURES / "tied", home / AWKWARD)
    (model / "README.md").write_text("The base's own card")
    labels = ["--- <script>x</script>", "``a` | [b](c)", "`", "e\n# f"]
    records = [{AWKWARD: f"text {n}", "label": labels[n % 4]} for n in range(8)]
    data = write_lines(model / "data.jsonl", records)
    config = tmp_path / "labels.yaml"
    config.write_text(json.dumps({"labels": ",".join(labels)}))
    recipe = ["--model", model, "--data", data, "--eval-data", data, "--text-field", AWKWARD]
    recipe += ["--task=classify", "--config", config, "--steps=2"]
    lockstep(1, "train", *recipe, "--out", tmp_path / "run")
    card = reproduce(tmp_path / "run/model")
    assert card.data["pipeline_tag"] == "text-classification"
    assert "base_model" not in card.data
    assert {label.replace("\n", r"\x0a") for label in labels} <= set(card.texts)
    assert "accuracy" in card.texts
    for absent in ("users-name", "own card", "\u2028", "\u202e"):
        assert absent not in card.file


def test_a_reward_program_stays_out(tmp_path):
    program = tmp_path / "reward.sh"
    program.write_text('while read -r line; do echo "{\\"reward\\": ${#line}}"; done\n')
    command = f"bash {program} --key=hunter2"
    data = write_lines(tmp_path / "prompts.jsonl", [{"prompt": "one"}, {"prompt": "two"}])
    recipe = ["--task=grpo", "--data", data, "--group-size=2", "--max-new-tokens=4", "--steps=2"]
    recipe += ["--reward-command", command, "--lr=0.01"]
    lockstep(1, "train", *RECIPE[:2], *recipe, "--out", tmp_path / "run")
    reproduce(tmp_path / "run/model", REWARD_COMMAND=command)
    assert not any(b"hunter2" in text for text in files_in(tmp_path / "run/model").values())


@pytest.mark.parametrize("by_name", [True, False])
def test_an_adapter_of_a_model_from_the_hub(tmp_path, monkeypatch, by_name):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    cached = tmp_path / "hub/models--lab--tiny-1.0"
    snapshot = shutil.copytree(FIXTURES / "tied", cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(snapshot.name)
    model = "lab/tiny-1.0" if by_name else snapshot
    run = tmp_path / "run"
    recipe = ["--model", model, *RECIPE[2:], "--lora-rank=2", "--steps=2"]
    [_, line] = lockstep(1, "train", *recipe, "--out", run)
    common = {"base_model": "lab/tiny-1.0", "lockstep_digest": line["digest"]}
    adapter = common | {"library_name": "peft", "base_model_relation": "adapter"}
    assert reproduce(run / "model").data.items() >= adapter.items()

    lockstep(1, "export", run / "model", "--merge", "--out", tmp_path / "merged")
    merged = common | {"library_name": "transformers", "base_model_relation": "finetune"}
    assert reproduce(tmp_path / "merged").data.items() >= merged.items()

    moved = shutil.copytree(run / "model", tmp_path / "moved")
    lockstep(1, "export", moved, "--merge", "--export-dtype=bf16", "--out", tmp_path / "later")
    card = reproduce(tmp_path / "later")
    assert card.data["base_model"] == "lab/tiny-1.0"
    assert card.blocks[1].content == Card(moved).file


def test_branches(tmp_path):
    run, longer = tmp_path / "run", tmp_path / "longer"
    start = [*RECIPE, "--init=random", "--steps=2"]
    lockstep(1, "train", *start, "--out", run)
    lockstep(1, "train", "--from", run, "--steps=4", "--out", longer)
    assert "--from" not in reproduce(longer / "model").file

    # Another order of the data draws no other weights here, so these two have a mean.
    soup = [tmp_path / f"seed-{seed}" for seed in (1, 2)]
    for seed, out in enumerate(soup, 1):
        changes = ["--steps=4", f"--seed={seed}", "--allow-recipe-change"]
        lockstep(1, "train", "--from", run, *changes, "--out", out)
    lockstep(1, "export", *soup, "--out", tmp_path / "mean")
    assert f"--from {run}/checkpoints/step-00000002" in reproduce(tmp_path / "mean").file
