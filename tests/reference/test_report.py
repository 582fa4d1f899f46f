"""The page that `report` writes, opened in Chromium."""

import json
import os
import shutil
import subprocess

import pytest
import transformers
from browser import Browser
from test_live import PROGRAM, ROOT, lockstep, write_lines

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


def evaluated(folder, losses, recipe=(), held_out="a", finished=True, examples=9, **metrics):
    """A run that logs one evaluation for each step. Each of `metrics` is a list like `losses`."""
    columns = {"loss": losses, **metrics}
    lines = [
        {"step": at + 1, "targets": 90, "examples": examples}
        | {name: values[at] for name, values in columns.items()}
        for at in range(len(losses))
    ]
    logged(folder, metrics=lines or [{"step": 1, "loss": 9}], eval=lines)
    recipe = {"steps": 3, "eval-data": ["/held-out.jsonl"], **dict(recipe)}
    identity = {"recipe": recipe, "fingerprints": {"eval-data": held_out}}
    (folder / "identity.json").write_text(json.dumps(identity))
    if finished:
        (folder / "model").mkdir()
    return folder


def ranking(browser):
    cells = "[...node.children].map(cell => cell.innerText.replace('\\u2013', '-'))"
    return browser.each("#ranking tr", cells)


def ranks(browser):
    """Each run as its rank and name, and each group's heading as it is."""
    return [row[0] if len(row) == 1 else f"{row[0]} {row[-1]}" for row in ranking(browser)[1:]]


def choose_metric(browser, name):
    number = browser.each("#ranking header button").index(name) + 1
    browser.click(browser.place(f"#ranking header button:nth-of-type({number})"))


APART = "Ranked apart, since these differ from the first group in: "


def test_a_real_sweep_opens_with_its_ranking(browser, show, tmp_path):
    settings = ["--lr 1e-3", "--lr 1e-2", "--lr 1e-2 --zero 1", "--lr 1e-4 --pack true"]
    settings += ["--lr 1e-5 --stop-after 4", "--lr 1e30 --clip-norm 0", "--seed 1", "--lr typo"]
    (tmp_path / "list").write_text("\n".join(settings))
    command = [ROOT / "jobs/slurm/sweep.sh", tmp_path / "list", PROGRAM, "train", *RECIPE[:5]]
    command += ["--eval-fraction=0.2", "--eval-every=4", "--threads=1", "--out", tmp_path / "sweep"]
    codes = []
    for task in range(len(settings)):
        array = {"SLURM_ARRAY_JOB_ID": "1", "SLURM_ARRAY_TASK_ID": str(task + 1)}
        codes.append(subprocess.run(command, env=os.environ | array, check=False).returncode)
    assert codes == [0, 0, 0, 0, 0, 3, 0, 2]
    show(tmp_path / "sweep")

    assert browser.each("main > :not(h1, noscript, [hidden])", "node.id")[0] == "ranking"
    assert ranks(browser) == [
        *["1 lr=1e-2", "1 lr=1e-2_zero=1", "3 lr=1e-3", "4 lr=1e-4_pack=true"],
        *["5 lr=1e-5_stop-after=4", APART + "held-out tokens", "1 seed=1", "No held-out loss"],
        *["- lr=1e30_clip-norm=0", "- lr=typo"],
    ]
    headings, *rows = ranking(browser)
    assert headings[5:] == ["lr", "pack", "seed", "clip-norm", "Run"]
    for row in rows[:5]:
        lines = (tmp_path / "sweep" / row[-1] / "eval.jsonl").read_text().splitlines()
        loss, step = min((line["loss"], line["step"]) for line in map(json.loads, lines))
        assert row[1:3] == [f"{loss:.3f}", str(step)]
    assert rows[3][4:9] == ["finished", "0.0001", "true", "0", "1"]
    assert [rows[at][4] for at in (4, 8, 9)] == [
        "at step 4 of 8",
        "diverged at step 2",
        "not started",
    ]


def test_each_metric_ranks_its_own_way_by_its_earliest_best_step(browser, show, tmp_path):
    a = evaluated(tmp_path / "a", [3, 1, 1], accuracy=[0.1, 0.2, 0.3])
    b = evaluated(tmp_path / "b", [3, 2, 1.00001], accuracy=[0.5, 0.7, 0.6])
    failed = evaluated(tmp_path / "failed", [0.5], finished=False, accuracy=[0.9])
    write_lines(failed / "events.jsonl", [{"step": 2, "kind": "diverged", "message": "NaN"}])
    runs = [failed, a, b, evaluated(tmp_path / "none", [])]
    show(*runs)
    assert ranks(browser) == ["1 b", "2 a", "- failed", "No held-out accuracy", "- none"]
    assert ranking(browser)[1][1:4] == ["0.7000", "2 not kept", "0.6000"]
    choose_metric(browser, "loss")
    assert [row[:3] for row in ranking(browser)[1:3]] == [
        ["1", "1.00000", "2 not kept"],
        ["2", "1.00001", "3"],
    ]
    write_lines(a / "best.json", [{"step": 2, "loss": 1}])
    show(*runs)
    assert ranking(browser)[1][:3] == ["1", "1.00000", "2"]


@pytest.mark.parametrize(
    ("shared", "other", "loss_differs_in", "accuracy_differs_in"),
    [
        ({}, {"held_out": "edited"}, "held-out tokens", "held-out tokens"),
        ({}, {"held_out": "b", "recipe": {"template": "alpaca"}}, "held-out tokens", None),
        (
            {},
            {"held_out": "b", "recipe": {"template": "alpaca"}, "examples": 8},
            "held-out tokens",
            "held-out tokens",
        ),
        ({}, {"recipe": {"eval-data": ["/moved.jsonl"]}}, None, None),
        ({}, {"recipe": {"task": "classify"}}, "--task", "--task"),
        ({"task": "dpo", "beta": 0.1}, {"recipe": {"beta": 0.5}}, "--beta", None),
        (
            {"task": "dpo", "preference-loss": "sigmoid"},
            {"recipe": {"preference-loss": "simpo"}},
            "--preference-loss",
            "--preference-loss",
        ),
    ],
)
def test_values_that_measure_other_things_are_ranked_apart(
    browser, show, tmp_path, shared, other, loss_differs_in, accuracy_differs_in
):
    other = other | {"recipe": shared | other.get("recipe", {})}
    evaluated(tmp_path / "a", [2], shared, accuracy=[0.5])
    evaluated(tmp_path / "b", [1], accuracy=[0.6], **other)
    show(tmp_path / "a", tmp_path / "b")
    for metric, cause in (("loss", loss_differs_in), ("accuracy", accuracy_differs_in)):
        choose_metric(browser, metric)
        assert ranks(browser) == (["1 a", APART + cause, "1 b"] if cause else ["1 b", "2 a"])


def test_grpo_ranks_by_reward_and_only_under_one_reward(browser, show, tmp_path):
    for name, reward, pattern in (("a", 0.1, "x"), ("b", 0.2, "x"), ("c", 0.9, "y")):
        evaluated(
            tmp_path / name, [0], {"task": "grpo", "reward-pattern": pattern}, reward=[reward]
        )
    show(tmp_path)
    assert ranks(browser) == ["1 b", "2 a", APART + "--reward-pattern", "1 c"]
    assert browser.each("#ranking header button") == []


def test_options_are_shown_with_their_defaults_and_only_if_they_differ(browser, show, tmp_path):
    evaluated(tmp_path / "a", [1], {"beta1": 0.9, "close-chats": "auto", "data": ["/x/a/1.txt"]})
    evaluated(tmp_path / "b", [2], {"optimizer": "muon", "data": ["/x/b/1.txt"]})
    show(tmp_path)
    assert [row[5:] for row in ranking(browser)] == [
        ["data", "optimizer", "Run"],
        ["a/1.txt", "adamw", "a"],
        ["b/1.txt", "muon", "b"],
    ]


def test_evaluations_on_data_that_a_resume_replaced_do_not_count(browser, show, tmp_path):
    resumed = evaluated(tmp_path / "resumed", [0.1, 3, 2.5])
    now = json.loads((resumed / "identity.json").read_text())
    before = now | {"fingerprints": {"eval-data": "easier"}}
    jobs = [{"after_step": 0, "identity": before}, {"after_step": 1, "identity": now}]
    write_lines(resumed / "jobs.jsonl", jobs)
    show(resumed, evaluated(tmp_path / "plain", [2]))
    assert [(row[1], row[-1]) for row in ranking(browser)[1:]] == [
        ("2.000", "plain"),
        ("2.500", "resumed"),
    ]


def test_two_hundred_runs_show_the_best_eight_and_those_that_are_clicked(browser, show, tmp_path):
    text = "</script><img src=x>"
    for number in range(200):
        recipe = {"seed": 2**62 + number, "text-field": f"{text}{number % 2}"}
        evaluated(tmp_path / f"<img src=x>{number}", [9, 5, 3 - number / 100], recipe)
    show(tmp_path)
    assert ranking(browser)[1][5:] == [str(2**62 + 199), f"{text}1", "<img src=x>199"]
    assert len(ranks(browser)) == 200
    assert browser.each("img") == []
    assert browser.each("#runs b") == [f"<img src=x>{number}" for number in range(199, 191, -1)]
    colours = browser.each(f"{LOSS} .curve", "node.getAttribute('stroke')")
    assert (len(set(colours)), len(browser.each(f"{LOSS} .backdrop"))) == (8, 192)
    assert browser.place(LOSS, down=1)["y"] < 900
    assert browser.each("html", "node.scrollWidth <= innerWidth") == [True]

    browser.click(browser.place("#runs button"))
    browser.click(browser.place("#ranking tbody tr:nth-child(10)"))
    assert sorted(browser.each(f"{LOSS} .curve", "node.getAttribute('stroke')")) == sorted(colours)
    followed = [f"<img src=x>{number}" for number in (*range(198, 191, -1), 190)]
    assert browser.each("#runs b") == browser.each("#settings thead bdi") == followed
