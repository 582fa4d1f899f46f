"""Small tokenizers and templates, and what tokenizers and Jinja make of them."""

import json
import random
from pathlib import Path

import jinja_fixtures
import peer
import tokenizer_fixtures
import transformers
from tokenizer_fixtures import write_cases
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers.utils.chat_template_utils import render_jinja_template

SPECIAL = ["<s>", "</s>", "<|turn|>"]
FRAGMENTS = [
    *["the", "rank", "ranks", "shard", "sharded", "gradient", "same", "bits", "layout", "Step"],
    *[" the", " ranks", " same", " bits", "'s", "'LL", "don't", "aaaaaaa", "x+=1;", "f(x)", "--"],
    *[" ", " ", "  ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000", "\x00", "\x7f", ".", "?!"],
    *["1", "42", "12345", "3.14", "\u0663\u00bd", "\u8bad\u7ec3", "\u6a21\u578b", "\U0001f642"],
    *["\u00e9", "e\u0301", "\u1112\u1161\u11ab", "<s", "<note>"],
]

# Letters, digits in threes, punctuation and white space, in the manner of recent tokenizers.
WORDS = r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+\n*|\s+(?!\S)|\s+"

CHAT_TEMPLATE = """{{- bos_token }}
{%- for message in messages %}
    {{- '<|turn|>' + message.role + '\\n' + message['content'] | trim + eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|turn|>assistant\\n' }}
{%- endif %}
"""

MESSAGES = [
    {"role": "system", "content": " Be brief.\u3000"},
    {"role": "user", "content": "h\u00e9llo, world"},
    {"role": "assistant", "content": "<think>no</think>\nyes"},
]

TEMPLATES = [
    CHAT_TEMPLATE,
    "a\n  {% if true %}\n  b\n  {% endif %}\n  {# note #}\nc {% if 1 %} d{% endif %}\n\n",
    "a \n {{- ' b ' -}} \n c {#- x -#} d\r\n  {%+ if 1 +%}\ne{% endif %} { {{ '}}' }}",
    "{% if messages[0].role == 'system' %}{% set rest = messages[1:] %}{% else %}"
    "{% set rest = messages %}{% endif %}{% for m in rest %}"
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('order') }}"
    "{% elif m.role in ['user', 'tool'] %}U{% else %}A{% endif %}{{ m.content.strip() }}"
    "{% endfor %}",
    "{% set x = 1 %}{% set ns = namespace(n=0, seen=false) %}{% for m in messages %}{{ x }}"
    "{% set x = x + 1 %}{% set ns.n = ns.n + x %}{% endfor %}{{ x }}{{ ns.n }}{{ ns.seen }}",
    "{% for m in messages if m.role != 'user' %}{{ loop.index }}/{{ loop.length }}"
    "{{ loop.revindex0 }}{{ '<' if loop.first }}{{ '>' if loop.last else ',' }}"
    "{{ loop.previtem is defined }}{% endfor %}{% for m in [] %}a{% else %}b{% endfor %}",
    "{{ 1 + 2 * 3 - -4 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 1 ~ 2 * 2 ~ none }} {{ not 1 == 2 }}"
    " {{ 0 or 'x' }} {{ 'y' and '' }} {{ 2 <= 2 }} {{ 'b' > 'a' }} {{ 'l' not in 'ell' }}",
    "{% set c = messages[1].content %}{{ c[1] }}{{ c[-1] }}|{{ c[:4] }}|{{ c[::-1] }}|"
    "{{ c[-3:99] }}|{{ c[8:1:-2] }}|{{ c | length }}|{{ messages[9] }}{{ messages[-1].role }}",
    "{{ missing is defined }}{{ tools is not none }}{{ missing | default('d') }}{{ missing }}"
    "{{ messages is iterable }}{{ messages[0] is mapping }}{{ 1 is string }}{{ missing == 1 }}"
    "{{ 'role' in messages[0] }}{{ messages[0].get('name', 'anon') }}{{ not missing is defined }}",
    "{% for k, v in {'b': 1, 'a': {'c': 2}.c}.items() %}{{ k }}={{ v }};{% endfor %}"
    "{{ ([1, 2] + [3]) | join('-') }}{{ 'abc' | list | last }}{{ \"q\\\"\" 'r\\t' }}",
    "{% set c = messages[2].content %}{{ c.split('</think>')[-1].lstrip() }}"
    "{{ c.startswith('<') }}{{ c.endswith('no') }}{{ c | replace('no', 'maybe') }}"
    "[{{ messages[0].content.rstrip() }}]",
    "{% macro tag(m, end='.') %}{% set x = 2 %}<{{ m.role | upper }}{{ y }}>{{ end }}{% endmacro %}"
    "{% set x = 1 %}{% for y in messages %}{{ tag(y) ~ tag(y, end='!') | lower }}{% endfor %}"
    "{{ x }}{% macro down(n) %}{{ n }}{{ down(n - 1) if n }}{% endmacro %}{{ down(3) }}",
    "{% for i in range(9, 0, -2) %}{% if i is eq 7 %}{% continue %}{% elif i < 4 %}{% break %}"
    "{% endif %}{{ i }}{{ i is odd }}{% endfor %}{{ range(2) | join }}{{ '-' * 3 }}{{ 1 == true }}"
    "{% set a, b = 1, 'x' %}{% set t %} {{ b }}{{ a }} {% endset %}[{{ t }}]{{ b in ('x',) }}"
    "{% generation %}g{% endgeneration %}",
    "{% set users = messages | selectattr('role', 'equalto', 'user') | list %}"
    "{% for m in messages | reverse %}{{ m == users[-1] }}{% endfor %}"
    "{{ messages | rejectattr('name', 'defined') | map(attribute='role') | map('title')"
    " | join(',') }}"
    "{{ [0, 1, 2] | select | reject('==', 2) | first }}{{ '' | default('d', true) }}"
    "{{ dict(a=1).keys() | first }}{{ messages[0].values() | first }}{{ 'a'.join(['1', '2']) }}",
    r"{{ messages | tojson }}{{ {'a': [1, true, none, []], 'b': '\x01\\\"'} | tojson(indent=2) }}",
    r"{{ '\n\nab\n'.strip('\n') }}{{ 'xxa'.lstrip('x') }}{{ 'a b  c '.split() | join('|') }}"
    r"{{ 'a,b,c'.split(',', 1)[1] }}{{ 'aaa'.replace('a', 'b', 2) }}{{ '\u00e9\U0001f642\d' }}"
    "{{ \"it's a-b\".title() }}{{ \"it's a-b\" | title }}{{ 'aB c' | capitalize }}"
    "{{ 'ab'.endswith(('x', 'b')) }}{{ 1 is number and true is boolean }}{{ '..a.' | trim('.') }}",
]


def random_texts(count: int, seed: int, extra: list[str]) -> list[str]:
    generator = random.Random(seed)
    fragments = FRAGMENTS + extra
    return ["".join(generator.choices(fragments, k=generator.randrange(12))) for _ in range(count)]


def train_tokenizer(style: str, size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=style == "split"))
    if style == "prefix":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    elif style == "digits":
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
        )
    else:
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(WORDS), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        start = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), start])
    trainer = trainers.BpeTrainer(
        vocab_size=size - 1,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(random_texts(500, seed=0, extra=[]), trainer)
    tokenizer.add_tokens(["<note>"])
    return tokenizer


def tokenizer_cases(tokenizer: Tokenizer) -> list[dict]:
    cases = []
    for text in random_texts(60, seed=1, extra=SPECIAL):
        case = {"text": text}
        for key, as_text in (("ids", False), ("plain_ids", True)):
            tokenizer.encode_special_tokens = as_text
            case[key] = tokenizer.encode(text, add_special_tokens=False).ids
        cases.append(case)
    return cases


def template_case(source: str) -> dict:
    variables = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
    rendered, _ = render_jinja_template([MESSAGES], chat_template=source, **variables)
    return {"source": source, "output": rendered[0]}


def write(fixtures: Path, vocabulary: int) -> None:
    folder = fixtures / "text"
    folder.mkdir()
    for style in ("prefix", "digits", "split"):
        tokenizer = train_tokenizer(style, vocabulary)
        tokenizer.save(str(folder / f"{style}.json"), pretty=False)
        write_cases(folder / f"{style}-cases.jsonl", tokenizer_cases(tokenizer))
    tokenizer_fixtures.write(folder)
    jinja_fixtures.write(folder)
    (folder / "messages.json").write_text(json.dumps({"messages": MESSAGES}) + "\n")
    write_cases(folder / "template-cases.jsonl", [template_case(source) for source in TEMPLATES])

    chat = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "split.json"),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=CHAT_TEMPLATE,
    )
    chat.save_pretrained(fixtures / "tied")
    (fixtures / "tied/tokenizer.json").write_bytes((folder / "split.json").read_bytes())
    pairs = zip(random_texts(12, seed=2, extra=[]), random_texts(12, seed=3, extra=[]), strict=True)
    write_cases(
        folder / "chat-cases.jsonl",
        [{"question": q, "answer": a, "expected": peer.chat_row(chat, q, a)} for q, a in pairs],
    )
