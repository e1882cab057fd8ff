"""The template language against jinja2."""

import json

import pytest
from reference_jinja import compile_template

pytestmark = pytest.mark.sanitize

MESSAGES = [{"role": "user", "content": " Grüße,\n  wörld "}, {"role": "assistant", "content": 'it\'s "so"'}]
DATA = {"b": [1, 2.5, None, True, 1e22, 1e-7], "a": {"é": "\x01\t\\😀\x7f\xa0", "none": [], "no": {}}, "B": "x'y"}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // 2, -7 // 2, 7 % -3, -7.5 % 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2, 1_000, 1e3, 7.0 // 2
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 1 == true, 'a' < 'b', [1, 2] < [1, 3], none == none, x == none, [1] == (1,), 2 >= 2 != 3
0 or '' or 'c', 1 and 2, 0 and x.y, not [], not 1 == 2, 'a' if x else 'b' if 0 else 'c', ('a' if x) ~ '!'
'a' ~ 1 ~ none ~ x, 'ab' * 2, 2 * [0], [1] + [2], 'a' 'b', '\u00e9\x41\101\n', "'", '"\''
'ü' in s, 'z' not in s, 'a' in data, 2.5 in data.b, 1 in x, (1,), (), {1: 2, 'k': [3], 1: 4}
s[1], s[-2], s[3:6], s[::-1], s[:-3], s[5:2], s[99] is defined, data.b[1:], data.b[::-2], data.b[-99:2], data.b.0
data, data | string, data | tojson, data | tojson(indent=2), data | tojson(true, sort_keys=true, separators=(',', ':'))
messages[0].role, messages[1]['content'], messages[0].nothing is defined, none.x is defined, s.content is defined
s | trim, s | length, s | upper, s | lower, s | title, s | capitalize, s | reverse, s | list, s | first, s | last
s.strip(' G'), s.lstrip(), s.rstrip(' dlrö'), s.split(), s.split(None, 1), s.split(','), s.rsplit(' ', 2)
s.startswith(' G'), s.endswith(('x', ' ')), s.find('w'), s.rfind('z'), s.replace(' ', '_', 2), s | replace('ü', 'ue')
"it's o-k".title(), "it's o-k" | title, '-'.join(['a', 'b']), '{} {n} {{}}'.format(1, n='x'), '{1}{0}'.format(1, 2)
s | indent(2), 'a\n\nb\n' | indent('>', true, true), '3' | int, '3.9' | int, 'z' | int(7), '2' | float, -3 | abs
x | default('d'), '' | default('d'), '' | d('d', true), x | length, x | list, x | trim, x | items | list, x ~ ''
data.items() | list, data.keys() | list, data.values() | list | length, data.get('q'), data.get('q', 1), data | dictsort
messages | map(attribute='role') | join(', '), messages | join('+', 'role'), ['a '] | map('trim') | list
messages | selectattr('role', 'equalto', 'user') | list, messages | rejectattr('role', 'in', ['user']) | list | count
[0, 1, 2] | select | list, [1, 2, 3] | reject('odd') | list, messages | map(attribute='q', default=0) | list
['b', 'A', 'a'] | sort, [1, 3, 2] | sort(true), ['b', 'A', 'a'] | unique | list, [3, 1] | min, [3, 4] | max
[1, 2] | sum, s.splitlines(), x is undefined, 1 is sameas true
messages | sort(attribute='role') | first, range(3) | list, range(5, 0, -2) | list, dict(a=1), [1, 2] | reverse | list
s is string, s is iterable, 1 is iterable, data is mapping, data is sequence, x is iterable, none is none
1 is number, true is number, true is integer, 1.0 is float, 0 is false, false is false, true is boolean
4 is divisibleby 2, 4 is divisibleby(3), 3 is even, 1 is in [1], 1 is not eq 2, 2 is gt 1, strftime_now is defined
['<a ' | safe + s + "'>" | safe + data | tojson, '<' + '&' | safe, '<' ~ '&' | safe] | join(' ')
strftime_now('%Y') | length, x is defined and x or 'no', not x is defined, 1 + data.b | length, tools, documents
"""

STATEMENTS = [
    "a\n  {% if 1 %}\n  b\n  {% endif %}\nc  {% if 1 %} d{% endif %}\n\n",
    " a \n {{- 1 -}} \n b {#- c -#} d\n  {# e #}\n  {%+ if 1 +%}\nf{% endif -%}  \n g\n  {{ 2 }}\nh",
    "a\r\n{% if 1 %}\r\nb\r\n{% endif %}\r\n{ c } {{ '}}' }}{{ {'a': {'b': 1}} }}",
    "x\n  {% raw %}\n{{ a }} {% if %}\n  {% endraw %}\ny {%- raw -%} b {%- endraw %}",
    "{% for i in 'abc' %}{{ loop.index }}{{ loop.index0 }}{{ loop.revindex }}{{ loop.revindex0 }}{{ loop.first }}"
    "{{ loop.last }}{{ loop.length }}{{ loop.previtem }}{{ loop.nextitem }}{{ loop.cycle('x', 'y') }};{% endfor %}",
    "{% for k, v in data.items() if k != 'a' %}{{ k }}{{ loop.last }}{% else %}no{% endfor %}"
    "{% for i in x %}{% else %}empty{% endfor %}{% for a, (b, c) in [[1, [2, 3]]] %}{{ a + b * c }}{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 4 %}{% break %}{% else %}{{ i }}{% endif %}"
    "{% for j in [7] %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set n = 0 %}{% set ns = namespace(n=0) %}{% for i in [1, 2] %}{{ n }}{% set n = n + i %}{{ n }}"
    "{% set ns.n = ns.n + i %}{% endfor %}{{ n }}{{ ns.n }}{% if 1 %}{% set m, o = 5, 6 %}{% endif %}{{ m + o }}",
    "{% set ns = namespace() %}{% set ns.me = ns %}{% set ns.v = 1 %}{{ ns.me.me.v }}",
    "{% set t %} a{{ 1 }} {% endset %}[{{ t }}]{% set u | trim | upper %} b {% endset %}{{ u }}"
    "{% filter upper %}c{% endfilter %}{% with w = 1 %}{{ w }}{% endwith %}{{ w }}",
    "{% set g = 'g' %}{% macro m(a, b=a + 1) %}{{ a }}{{ b }}{{ g }}{{ i }}{% endmacro %}"
    "{% for i in [1] %}{% set g = 'h' %}{{ m(i) }}{{ m(1, b=5) | upper }}{% endfor %}",
    "{% macro down(n) %}{{ n }}{% if n %}{{ down(n - 1) }}{% endif %}{% endmacro %}{{ down(20) }}",
    "{% if 0 %}{{ 1 | unheard_of }}{% endif %}fine",
]


@pytest.fixture
def render(millrace, toy_model, tmp_path):
    def run(source, code=0):
        (tmp_path / "template").write_text(source, encoding="utf-8")
        line = {"messages": MESSAGES, "chat_template_kwargs": {"data": DATA, "s": MESSAGES[0]["content"]}}
        arguments = ["tokenize", toy_model, "--text", "--chat-template", tmp_path / "template"]
        result = millrace(*arguments, input=json.dumps(line), code=code)
        return result.stderr if code else json.loads(result.stdout)

    return run


@pytest.mark.parametrize("source", [f"{{{{ {line} }}}}" for line in EXPRESSIONS.strip().split("\n")] + STATEMENTS)
def test_renders_as_jinja2_does(source, render):
    assert render(source) == compile_template(source).render(messages=MESSAGES, data=DATA, s=MESSAGES[0]["content"])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("a\n{% if 1 %}", "line 2: expected endif"),
        ("{{ 'a }}", "string is never closed"),
        ("{# a", "comment is never closed"),
        ("{{ 1 + }}", "expected a value"),
        ("{% include 'other' %}", "include"),
        ("{{" + "(" * 9999 + "1" + ")" * 9999 + "}}", "deeper"),
        ("{{ 1" + " + 1" * 9999 + " }}", "deeper"),
        ("{% if 1 %}" * 9999, "deeper"),
        ("{{" + "1 < (" * 50 + "1" + ") < 1" * 50 + "}}", "chain of comparisons"),
        ("a" * (2**20 + 1), "limit of 1 MiB"),
        ("{% for part in messages[0].content %}{{ part.text }}{% endfor %}", "list of parts"),
    ],
    ids=range(11),
)
def test_a_malformed_template_is_refused_at_the_start(source, cause, render):
    assert cause in render(source, code=1)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ raise_exception('No ' ~ 1) }}", "refuses these messages: No 1"),
        ("\n{{ x.y }}", "line 2: x is undefined"),
        ("{{ s + 1 }}", "cannot add a string and an integer"),
        ("{{ {'items': {'type': 1}}.items.type }}", "method and not its member"),
        ("{{ 1 // 0 }}", "division by zero"),
        ("{{ 9 ** 99 }}", "64 bits"),
        ("{{ 1 | unheard_of }}", "unheard_of"),
        ("{{ messages.append(1) }}", "append"),
        ("{{ s * 10 ** 12 }}", "limit of 64 MiB"),
        ("{{ [0] * 10 ** 12 }}", "list is longer"),
        ("{% set r = s * 9999 %}{% for i in r %}{% set t = r ~ i %}{% endfor %}", "steps"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "deeper"),
        ("{% set n = namespace() %}{% for i in range(999) %}{% set n.v = [n.v] %}{% endfor %}", "deeper"),
    ],
)
def test_a_failure_or_a_limit_fails_the_row(source, cause, render):
    assert cause in render(source, code=3)
