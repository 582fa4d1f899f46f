"""Small templates, one for each corner of Jinja, and what transformers makes of them."""

import datetime
import json
from pathlib import Path
from unittest import mock

from transformers.utils import chat_template_utils

ARGUMENTS = {"city": "Z\u00fcrich <s>", "<s>": [1.0, -2.5e-07, 1e16, None, True], "n": {}}
PROPERTIES = {
    "unit": {"type": "string", "enum": ["\u00b0C", "it's"], "default": None},
    "Days": {"type": "array", "items": {"anyOf": [{"type": "number"}, {"type": "null"}]}},
    "area": {"type": "object", "description": 'a "b"\n\U0001f642\u00a0\x7f'},
}
VARIABLES = {
    "messages": [
        {"role": "user", "content": "a <s> b\r\n\n c<s>"},
        {"role": "assistant", "content": None, "tool_calls": [{"arguments": ARGUMENTS}]},
        {"role": "assistant", "content": "x</s>y"},
    ],
    "arguments": ARGUMENTS,
    "properties": PROPERTIES,
    "text": "a <s> b\r\n\n c<s>",
}

# Each is written with `{{ }}`.
EXPRESSIONS = r"""
arguments, properties, (1,), (), missing, [missing], 'it\'s "so"', arguments.items()
arguments | tojson ~ properties | tojson(ensure_ascii=true, sort_keys=true)
arguments | tojson(indent=2) ~ arguments | tojson(separators=(',', ':')) ~ [[1]] | tojson(0, '\t')
arguments['<s>'][0], '<s>' in arguments, arguments.get('<s>') | length, arguments | dictsort
dict(arguments, n=1), {text: 1}['a <s> b\r\n\n c<s>'], arguments == dict(arguments.items())
{512: 'b', 0: 'a'} | dictsort, {2: 1}[2], 2 in {2: 1}, '2' in {2: 1}, {2: 1} | tojson
properties | dictsort | map('first') | list, properties | sort(case_sensitive=true, reverse=true)
properties.Days.items is mapping, properties.Days['items'], properties.unit['items'] is callable
properties.unit['items']['type'] is defined, {'pop': 1}.pop is defined, 'a'.title is defined
properties.values() | sort(attribute='type') | join('+', attribute='type')
properties.values() | map(attribute='enum.1', default='-') | list, properties.keys() is sequence
7 / 2, 4 / 2, 2 ** 10, 2 ** -1, -2 ** 2, 1.5 + 1, -7.5 // 2, -7.5 % 2, 1e3, 1_000, -0.0, 1e-5
3000000000 * 3, 1 == 1.0, 1 < 2 < 3, 1 < 3 < 2, [1, 2] < [1, 3], (1, 2) == [1, 2], [0] * 2, 2 * 'a'
2.5 | round, 2.675 | round(2), 1250 | round(-2), 2.1 | round(method='ceil'), -3 | abs, 3.9 | int
' 12 ' | int, '1.5' | int, 'x' | int(7), 'ff' | int(base=16), '1e2' | float, none | float, 2 | float
[3, 1, 2] | min, ['a', 'B'] | max, [1, 2.5] | sum, ['a', 'A', 'b'] | unique | list, [] | max
range(5) | batch(2, 0) | list, range(5)[1:4] | list, [[1, 2]].0.1, [1, 2, 1].count(1), [5].index(5)
1.0 is float, 1 is float, none is sameas none, 1 is sameas true, 'a1' is lower, 'Ab' is upper
range is callable, raise_exception is defined, 2 is greaterthan 1, 3 is not divisibleby 2
'y' if [] | select else 'n', none | selectattr('a') | list, 'a' if false if true
'<' + 'a&' | safe + '"', ('<' | safe) ~ '<', '<' | e | e, (' < ' | safe | trim) + '<'
text | indent ~ text | indent('>', true, blank=true) ~ text.splitlines() ~ text.splitlines(true)
text.find('<s>'), text.rfind('<s>'), text.find('<', 3), text.count('<s>'), text.index('b'), text[2]
text.split(none, 1), text.rsplit(none, 1), text.rsplit('<s>', 1), text.split(sep='b', maxsplit=1)
text.partition('<s>'), text.rpartition(' '), text.partition('?'), text[2:-2], text | length
text.removeprefix('a <'), text.removesuffix('<s>'), text.startswith('<s>', 2), 'ab'.replace('', '-')
text | truncate(9, leeway=0), text | wordcount, text | reverse, text | last, text | center(20)
'7'.zfill(3), '-7'.zfill(3), 'a'.ljust(3, '.'), 'ab'.center(5, '*'), '12'.isdigit(), 'a1'.isalpha()
'\u00e9\u00df'.upper(), '\u00e9a\u2014b'.title(), '\u0391\u03a3 \u03a3'.lower(), '\101'
'%s=%d %5.1f %03d %-3s| %r %x%%' % (text, 2.9, 2.25, -4, 'a', 'b', 255), '%(n)s' % arguments
'%s and %s' | format(1, none), '%(a)s' | format(a=[1]), '{z:,} {p:.0%}'.format(z=12345, p=0.5)
'{} {{{}}} {n!r:>5} {x:.2f} {y:+06d}'.format(text, none, n='a', x=1, y=3)
'{1}{0}'.format(*['a', 'b']), dict(**{'a': 1}), namespace({'a': 1}, b=2).a
strftime_now('%d %b %Y, %B %-d, %A %j %H:%M:%S%z %y-%m %%'), strftime_now is defined
""".strip().split("\n")

STATEMENTS = [
    "{% set g = [1, 2, 3] | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% set n = namespace(done=false) %}{% for i in range(5) if not n.done %}{{ i }}"
    "{% set n.done = i == 2 %}{% endfor %}{% for i in [1] %}{% break %}{% else %}e{% endfor %}",
    "{% for m in messages if m.role %}{{ loop.previtem.role if not loop.first }}-"
    "{{ (loop.nextitem or {}).role }}{{ loop.cycle('a', 'b') }}{{ loop.changed(m.role) }}"
    "{% endfor %}",
    "{% for x in [1, [2, [3]], 4] recursive %}{{ loop.depth }}:"
    "{{ '(' ~ loop(x) ~ ')' if x is iterable else x }} {% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% for i in 1, 2: %}{{ i }}"
    "{% endfor %}{% set n = namespace() %}{% set n.a, b = 1, 2 %}{{ n.a + b }}",
    "{% macro f(a, b=a + 1) %}{{ a, b, varargs, kwargs }}{% endmacro %}"
    "{{ f(1) }}{{ f(1, 5, 6, k=7) }}{{ f(b=1, a=2) | upper }}{% set g = f %}{{ g(0) }}",
    "{% macro outer(x) %}{% macro inner() %}{{ x }}{{ y }}{% endmacro %}"
    "{% for y in [1] %}{{ inner() }}{% endfor %}{% endmacro %}{{ outer('o') }}",
    "{% macro each(items) %}{% for i in items %}[{{ caller(i) }}]{% endfor %}{% endmacro %}"
    "{% for j in 'a' %}{% call(x) each([1, 2]) %}{{ j }}{{ x }}{% endcall %}{% endfor %}",
    "{% filter upper | trim %} a{{ 1 }} {% endfilter %}{% set s | length %}abc{% endset %}{{ s }}"
    "{% with a = 1, s = s + 1 %}{{ a + s }}{% endwith %}{{ a }}{{ s }}",
    "a\n  {% raw %}\n{{ b }} {% if %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e",
    "{% macro f(x) %}<{{ x }}>{% endmacro %}{% set all = [f] %}{{ all[0](*[1]) }}",
    "{% set strftime_now = no_clock %}{{ strftime_now is defined }}",
]


def write(folder: Path) -> None:
    sources = [f"{{{{ {each} }}}}" for each in EXPRESSIONS] + STATEMENTS
    with mock.patch.object(chat_template_utils, "datetime") as clock:
        clock.now.return_value = datetime.datetime(2024, 3, 5)
        templates = map(chat_template_utils._compile_jinja_template, sources)
        outputs = [template.render(**VARIABLES) for template in templates]
    cases = {"variables": VARIABLES, "cases": list(zip(sources, outputs, strict=True))}
    (folder / "jinja-cases.json").write_text(json.dumps(cases, indent=0) + "\n")
