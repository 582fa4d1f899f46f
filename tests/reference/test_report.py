"""The page that `report` writes, opened in Chromium."""

import json
import shutil

import pytest
import transformers
from browser import Browser
from test_live import ROOT, lockstep, write_lines

FIXTURES = ROOT / "tests/fixtures"
RECIPE = ["--model", FIXTURES / "tied", "--data", FIXTURES / "rows.jsonl", "--steps=8"]
RECIPE += ["--eval-data", FIXTURES / "rows.jsonl", "--eval-every=4", "--warmup-steps=4"]
LOSS = '[data-curve="loss"]'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.fixture
def show(browser, tmp_path):
    page = tmp_path / "page.html"

    def report(*runs):
        lockstep(1, "report", *runs, "--out", page)
        browser.open(page)

    yield report
    assert browser.complaints() == []
    assert browser.requests() == [page.as_uri()]


def logged(folder, **logs):
    folder.mkdir()
    for name, lines in logs.items():
        write_lines(folder / f"{name}.jsonl", lines)
    return folder


def test_a_mixture_shows_its_balance_and_each_blocks_load(browser, show, tmp_path):
    options = ["--model", FIXTURES / "families/olmoe", "--init=random", *RECIPE[2:]]
    last = lockstep(1, "train", *options, "--out", tmp_path / "run")[-1]
    show(tmp_path / "run")
    for name in ("balance_loss", "most_expert_load"):
        assert len(browser.each(f'[data-curve="{name}"] .curve')) == 1, name
    rows = [row.split(";")[0].split() for row in browser.each("#experts tbody tr")]
    assert {block: float(load) for block, load in rows} == pytest.approx(
        last["expert_load"], abs=0.01
    )


def test_real_runs_show_their_verdicts_curves_resumes_and_settings(browser, show, tmp_path):
    plain, sharded, faster = (tmp_path / name for name in ("plain", "sharded", "faster"))
    steps = lockstep(1, "train", *RECIPE, "--out", plain)
    lockstep(1, "train", *RECIPE, "--out", sharded, "--stop-after=3")
    lockstep(2, "train", *RECIPE, "--out", sharded, "--zero=3")
    others = lockstep(1, "train", *RECIPE, "--out", faster, "--lr=0.01")
    show(plain, sharded, faster)

    assert browser.each(".verdict strong") == [
        "plain and sharded are identical through step 8",
        "plain and faster part at step 2",
    ]
    for name in ("loss", "eval/loss", "grad_norm", "lr", "tokens_per_second"):
        assert len(browser.each(f'[data-curve="{name}"] .curve')) == 3, name
    differing = browser.each("#settings .differs")
    assert {"lr\t5e-05\t5e-05\t0.01", "ranks\t1\t2\t1"} <= set(differing)
    assert not any(row.startswith("steps") for row in differing)
    assert len(browser.each("#time .bar")) == 3
    assert "weights" in browser.each("#memory")[0]

    browser.point_at(browser.place(f"{LOSS} .resume"))
    [tip] = browser.each(f"{LOSS} .tip:not([hidden])", "[...node.children].map(n => n.innerText)")
    losses = [f"{run[2]['loss']:.8g}" for run in (steps, steps, others)]
    values = [
        f"{run.name} {loss}" for run, loss in zip((plain, sharded, faster), losses, strict=True)
    ]
    assert tip == ["step 3", *values, "sharded resumed after step 3"]
    browser.click(browser.place("#runs button"))
    assert len(browser.each(f"{LOSS} .curve")) == 2


def test_a_spike_in_a_long_run_can_be_pointed_at_and_zoomed_to(browser, show, tmp_path):
    parts = {"compute": 0.3, "disk": 0.1}
    lines = [{"step": step, "loss": 2 + step % 7 / 70, "time": parts} for step in range(1, 30_001)]
    lines[12_344]["loss"] = 11.5
    show(logged(tmp_path / "long", metrics=lines))
    assert browser.each("#time .parts > span") == ["compute 75%", "disk 25%"]

    def curve(across):
        return browser.place(f"{LOSS} .curve", across, 0.05)

    browser.point_at(curve(12_345 / 30_000))
    assert browser.each(f"{LOSS} .tip b") == ["step 12345", "11.5"]
    labels = browser.each(f"{LOSS} text", "node.textContent")
    browser.click(curve(0.39), released_at=curve(0.45))
    assert "12500" in browser.each(f"{LOSS} text", "node.textContent")
    browser.click(browser.place(f"{LOSS} > svg"), count=2)
    assert browser.each(f"{LOSS} text", "node.textContent") == labels
    browser.click(browser.place(f"{LOSS} button"))
    assert browser.each(f"{LOSS} text", "node.textContent") != labels


def test_names_and_data_stay_text(browser, show, tmp_path):
    text = "</script><img src=x><!--\x1b[31m"
    run = logged(
        tmp_path / "<img src=x><!--<script>\udcff",
        metrics=[{"step": 1, "loss": 1, "time": {text: 1}}],
        eval=[{"step": 1, text: 1}],
        events=[{"step": 2, "kind": "diverged", "message": text}],
        jobs=[{"after_step": 0, "started": text, "hosts": [text], "layout": {text: text}}],
    )
    (run / "identity.json").write_text(json.dumps({"recipe": {"text-field": text}}))
    show(run)
    browser.point_at(browser.place(f"{LOSS} circle"))
    assert browser.each("img") == []
    assert browser.each(".verdict strong") == ["<img src=x><!--<script>\\xff diverged at step 2"]
    for section in ("verdicts", "curves", "time", "events", "settings", "jobs"):
        assert text.replace("\x1b", "\\x1b") in browser.each(f"#{section}")[0], section


def test_a_state_that_transformers_saved_is_overlaid(browser, show, tmp_path):
    history = [
        {"step": 2, "loss": 3.125, "grad_norm": float("inf"), "learning_rate": 1e-4},
        {"step": 2, "eval_loss": 2.5, "eval_runtime": 1.0},
        {"step": 4, "loss": float("nan"), "grad_norm": 1.0, "learning_rate": 1e-4},
    ]
    (tmp_path / "theirs").mkdir()
    transformers.TrainerState(log_history=history).save_to_json(
        tmp_path / "theirs/trainer_state.json"
    )
    ours = logged(tmp_path / "ours", metrics=[{"step": 1, "loss": 4}, {"step": 2, "loss": 2}])
    show(ours, tmp_path / "theirs")
    assert browser.each(".verdict strong") == ["the loss in theirs is within 0.125 of that in ours"]
    assert browser.each(".chart", "node.dataset.curve") == ["loss", "eval/loss", "grad_norm", "lr"]
    assert len(browser.each(f"{LOSS} .curve")) == 2


def test_sampled_answers_are_shown_as_text_with_their_rewards(browser, show, tmp_path):
    prompt = '</script><img src="x" onerror="alert(1)">'
    data = write_lines(tmp_path / "prompts.jsonl", [{"prompt": prompt}])
    options = ["--task=grpo", "--reward=regex", "--reward-pattern=e", "--max-new-tokens=4"]
    # Without a decoder, spaces between the tokens would make any markup harmless.
    model = shutil.copytree(FIXTURES / "tied", tmp_path / "model")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    tokenizer["decoder"] = {"type": "ByteLevel"}
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    files = ["--model", model, "--data", data, "--out", tmp_path / "run"]
    lockstep(1, "train", *files, *options, "--steps=11", "--group-size=3")
    show(tmp_path / "run")
    assert len(browser.each('[data-curve="reward"] .curve')) == 1
    steps = [int(title.rpartition(" ")[2]) for title in browser.each("#samples summary")]
    assert (len(steps), steps[0], steps[-1]) == (8, 1, 11)
    lines = (tmp_path / "run/samples/step-00000011.jsonl").read_text().split("\n")[:-1]
    last = [json.loads(line) for line in lines]
    browser.each("#samples details:last-child", "node.scrollIntoView()")
    browser.click(browser.place("#samples details:last-child summary"))
    asked, *answers = browser.each("#samples details:last-child .text")
    assert prompt in asked
    assert len(answers) == 3
    rewards = browser.each("#samples details:last-child tr:not(.prompt) td:first-child")
    assert [float(reward) for reward in rewards] == [line["reward"] for line in last]
