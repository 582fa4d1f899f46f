"""A chat on a terminal, a system turn and a classifier's predictions, against transformers."""

import json
import os
import pty
import select
import subprocess

import pytest
import torch
import transformers
from test_live import MODEL, PROGRAM, ROOT, lockstep, write_lines

SYSTEM = "You are a pirate. Answer in one short sentence."
QUESTIONS = ["My name is Zoë. Say hello.", "What is my name?"]
NEW_TOKENS = 16


class Terminal:
    """A command whose input, output and Ctrl-C are those of a pseudo-terminal."""

    def __init__(self, *command):
        self.keyboard, screen = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)], stdin=screen, stdout=screen, stderr=screen
        )
        os.close(screen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        os.close(self.keyboard)

    def read_until(self, ending):
        shown = b""
        while ending.encode() not in shown:
            assert select.select([self.keyboard], [], [], 300)[0], shown
            shown += os.read(self.keyboard, 1)
        return shown.decode().replace("\r\n", "\n")

    def type(self, keys):
        os.write(self.keyboard, keys.encode())


def test_a_chat_on_a_terminal_answers_as_transformers_does():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    messages = [{"role": "system", "content": SYSTEM}]
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        ids = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
        answer = tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
    answers = [turn["content"] for turn in messages[2::2]]

    options = ["generate", "--model", MODEL, "--system", SYSTEM, f"--max-new-tokens={NEW_TOKENS}"]
    assert lockstep(1, *options, "--prompt", QUESTIONS[0])[0]["answer"] == answers[0]
    with Terminal(PROGRAM, *options) as terminal:
        terminal.read_until("Ctrl-D ends")
        for question, answer in zip(QUESTIONS, answers, strict=True):
            terminal.read_until("> ")
            terminal.type(question + "\n")
            expected = f"{question}\n{answer}\n\n"
            assert terminal.read_until(expected[-12:].replace("\n", "\r\n")) == expected
        terminal.type("\x04")
        assert terminal.process.wait(60) == 0


def test_ctrl_c_stops_an_answer_and_then_the_chat(tmp_path):
    # This model would go on for hours, since no token ends its answer.
    for name in "config.json", "tokenizer.json":
        fields = json.loads((ROOT / "tests/fixtures/tied" / name).read_text())
        fields |= {"eos_token_id": None} if name == "config.json" else {}
        (tmp_path / name).write_text(json.dumps(fields))
    template = tmp_path / "plain.jinja"
    template.write_text("{% for turn in messages %}{{ turn.content }}{% endfor %}")
    options = ["--model", tmp_path, "--init=random", "--template", template, "--temperature=1"]
    lengths = ["--seq-len=8000", "--max-new-tokens=8000"]
    with Terminal(PROGRAM, "generate", *options, *lengths) as terminal:
        terminal.read_until("Ctrl-D ends")
        terminal.type("one\n")
        terminal.read_until("one\r\n")
        terminal.read_until("a")
        terminal.type("\x03")
        terminal.read_until("its answer are forgotten\r\n> ")
        terminal.type("\x03")
        assert terminal.process.wait(60) == 0


@pytest.mark.parametrize("task", ["classify", "reward"])
def test_a_checkpoint_predicts_what_the_pipeline_does_with_the_export(task, tmp_path):
    texts = ["one two", "three", "four five six", "seven eight"]
    field, values = (
        ("label", ["b", "a", "c", "a"]) if task == "classify" else ("score", [1, 0, 2, 0])
    )
    records = [{"text": text, field: value} for text, value in zip(texts, values, strict=True)]
    data = write_lines(tmp_path / "data.jsonl", records)
    run, written = tmp_path / "run", tmp_path / "predictions.jsonl"
    model = ["--model", ROOT / "tests/fixtures/tied", f"--task={task}"]
    lockstep(1, "train", *model, "--data", data, "--steps=4", "--lr=1e-3", "--out", run)
    if task == "classify":
        data = write_lines(tmp_path / "new.jsonl", [{"text": text} for text in texts])
    checkpoint = run / "checkpoints/step-00000004"
    lockstep(2, "eval", "--model", checkpoint, "--data", data, "--predictions", written)

    pipeline = transformers.pipeline("text-classification", str(run / "model"))
    lines = map(json.loads, written.read_text().splitlines())
    for text, line in zip(texts, lines, strict=True):
        if task == "reward":
            [theirs] = pipeline(text + pipeline.tokenizer.eos_token)
            assert line["score"] == pytest.approx(theirs["score"], abs=1e-5)
            continue
        theirs = pipeline(text, top_k=None)
        assert line["prediction"] == theirs[0]["label"]
        probabilities = {each["label"]: each["score"] for each in theirs}
        assert line["probabilities"] == pytest.approx(probabilities, abs=1e-5)
