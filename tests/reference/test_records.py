"""Other trainers' spellings of one chat, against what transformers renders of its usual form."""

import json

import transformers
from test_live import ROOT, lockstep, write_lines

MODEL = ROOT / "tests/fixtures/tied"
TEMPLATE = """{{- tools | tojson }}
{%- for m in messages %}
    {{- m.role + ':\\n' + m.content }}
    {{- m.tool_calls | map(attribute='function') | list | tojson if m.tool_calls }}
    {{- eos_token }}
{%- endfor %}
{{- 'assistant:\\n' if add_generation_prompt }}"""
SCHEMA = {"name": "f", "parameters": {"type": "object", "properties": {"z": {"minimum": 0.0}}}}
TOOLS = [{"type": "function", "function": SCHEMA}]
CALL = {"name": "f", "arguments": {"z": 1.0, "a": "é"}}
TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "One?"},
    {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
    {"role": "tool", "content": '{"b": 1, "a": 2}'},
    {"role": "assistant", "content": "1.5"},
]


def test_only_the_last_answer_is_learned_in_every_spelling(tmp_path):
    system, question, _, result, answer = TURNS
    quoted = {"type": "function", "function": {**CALL, "arguments": json.dumps(CALL["arguments"])}}
    openai = {"role": "assistant", "content": None, "tool_calls": [quoted], "weight": 0}
    sharegpt = [
        {"from": "human", "value": "One?"},
        {"from": "function_call", "value": json.dumps(CALL), "loss": False},
        {"from": "observation", "value": {"b": 1, "a": 2}},
        {"from": "gpt", "value": [{"type": "text", "text": "1.5"}]},
    ]
    records = [
        {"tools": TOOLS, "prompt": TURNS[:-1], "completion": TURNS[-1:]},
        {"tools": TOOLS, "prompt": TURNS[:-1], "completion": 1.5, "label": True},
        {"functions": [SCHEMA], "messages": [system, question, openai, result, answer]},
        {"tools": json.dumps([SCHEMA]), "system": "Be brief.", "conversations": sharegpt},
    ]
    (tmp_path / "t.jinja").write_text(TEMPLATE)
    data = write_lines(tmp_path / "a.jsonl", records)
    recipe = ["--model", MODEL, "--data", data, "--template", tmp_path / "t.jinja"]
    rows = lockstep(1, "prepare", *recipe, "--seq-len=512", "--show=9")

    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(MODEL)
    options = {"tools": TOOLS, "chat_template": TEMPLATE}
    ids = tokenizer.apply_chat_template(TURNS, **options)["input_ids"]
    prompt = tokenizer.apply_chat_template(TURNS[:-1], add_generation_prompt=True, **options)
    length = len(prompt["input_ids"])
    wanted = (ids, [-100] * length + ids[length:])
    assert [(row["input_ids"], row["labels"]) for row in rows] == [wanted] * len(records)
