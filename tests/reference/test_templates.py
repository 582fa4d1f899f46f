"""The rows of chats with tools and reasoning, against what transformers renders of them."""

import datetime

import pytest
import transformers
from test_live import ROOT, lockstep, write_lines

MODEL = ROOT / "tests/fixtures/tied"
# It keeps only the reasoning since the last question. BEGIN and END may enclose a generation block.
FORGETFUL = """{%- set asked = namespace(last=0) %}
{%- for m in messages %}
    {%- if m.role == 'user' %}{% set asked.last = loop.index0 %}{% endif %}
{%- endfor %}
{{- (tone or 'plain') + strftime_now(' %d %b %Y\\n') }}
{{- tools | tojson(indent=1) if tools }}
{%- for m in messages %}
    {{- m.role + ':\\n' }}
    {%- if m.role == 'assistant' %}BEGIN
        {{- '(' + m.reasoning_content + ')' if m.reasoning_content and loop.index0 > asked.last }}
        {{- m.tool_calls | map(attribute='function') | list | tojson if m.tool_calls }}
        {{- m.content + eos_token }}END
    {%- else %}{{ m.content }}{% endif %}
    {{- '\\n' }}
{%- endfor %}
{{- 'assistant:\\n' if add_generation_prompt }}"""
CALL = {"name": "f", "arguments": {"z": [1.0, None, "é"], "a": {"b": True}}}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "The 'one'", "max": 1e-7}}]
MESSAGES = [
    {"role": "user", "content": "One?"},
    {
        "role": "assistant",
        "content": "",
        "reasoning_content": "Ask",
        "tool_calls": [{"type": "function", "function": CALL}],
    },
    {"role": "tool", "content": "1"},
    {"role": "assistant", "content": "One.", "reasoning_content": "Tell"},
    {"role": "user", "content": "Two?"},
    {"role": "assistant", "content": "Two.", "reasoning_content": "Count"},
]


def write_recipe(folder, has_blocks):
    begin, end = ("{%- generation %}", "{% endgeneration %}") if has_blocks else ("", "")
    template = FORGETFUL.replace("BEGIN", begin).replace("END", end)
    (folder / "t.jinja").write_text(template)
    data = write_lines(folder / "a.jsonl", [{"tools": TOOLS, "messages": MESSAGES}])
    recipe = ["--model", MODEL, "--data", data, "--template", folder / "t.jinja", "--seq-len=512"]
    return template, [*recipe, "--template-args", '{"tone": "dry"}']


@pytest.mark.parametrize("has_blocks", [False, True])
def test_each_answer_is_learned_once_after_its_prompt(tmp_path, has_blocks):
    template, recipe = write_recipe(tmp_path, has_blocks)
    rows = lockstep(1, "prepare", *recipe, "--show=9")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(MODEL)

    def render(turns, **options):
        return tokenizer.apply_chat_template(
            MESSAGES[:turns], TOOLS, chat_template=template, tone="dry", **options
        )

    for row, answers in zip(rows, [[1, 3], [5]], strict=True):
        whole = render(answers[-1] + 1, return_assistant_tokens_mask=has_blocks)
        assert row["input_ids"] == whole["input_ids"]
        targets = []
        for turn in answers:
            prompt = render(turn, add_generation_prompt=True)["input_ids"]
            assert row["input_ids"][: len(prompt)] == prompt
            targets += range(len(prompt), len(render(turn + 1)["input_ids"]))
        if has_blocks:
            targets = [at for at in targets if whole["assistant_masks"][at]]
        assert [at for at, label in enumerate(row["labels"]) if label != -100] == targets


def test_the_export_has_the_runs_arguments_and_the_readers_date(tmp_path):
    _, recipe = write_recipe(tmp_path, False)
    lockstep(1, "train", *recipe, "--template-date=2001-02-03", "--out", tmp_path / "run")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "run/model")
    today = datetime.datetime.now().astimezone().strftime(" %d %b %Y")
    assert tokenizer.apply_chat_template(MESSAGES, tokenize=False).startswith("dry" + today)
    assert tokenizer.apply_chat_template(MESSAGES, tokenize=False, tone="warm").startswith("warm")
