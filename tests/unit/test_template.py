"""A prompt prints cells as they are, and never a missing one."""

from datetime import datetime

import pyarrow as pa
import pytest

from rowcall.errors import Failure, JobError, Kind
from rowcall.job import Template
from rowcall.job.template import MAX_PROMPT_CHARS


def prompts(source, alone=True, **columns):
    template, table = Template(source, alone=alone), pa.table(columns)
    return template.render_all(table.select(template.columns(table.column_names)))


def failure(prompt):
    assert isinstance(prompt, Failure), prompt
    assert prompt.kind == Kind.INPUT
    return str(prompt)


def test_a_cell_is_neither_escaped_nor_run_as_a_template():
    cell = "<b> & {{ 1 + 1 }} {% raw %}\r\n 007 "
    assert prompts("[{{ text }}]", text=[cell]) == [f"[{cell}]"]


@pytest.mark.parametrize(
    "source", ["{{ unit_price }}", "{{ row['unit price'] }}", "{{ row.Unit_Price }}"]
)
def test_a_column_is_found_however_its_header_is_typed(source):
    assert prompts(source, **{"id": [1], " Unit  Price ": [3]}) == ["3"]


def test_the_exact_spelling_wins_and_a_tie_is_refused():
    assert prompts("{{ text }}", Text=["a"], text=["b"]) == ["b"]
    with pytest.raises(JobError, match="no column 'text'"):
        prompts("{{ text }}", Text=["a"], TEXT=["b"])


@pytest.mark.parametrize(
    ("source", "read"),
    [
        ("{{ b }} {{ row['a'] }}", ["a", "b"]),
        ("{% for n in range(2) %}{{ a }}{% endfor %}", ["a"]),
        ("{{ range }}", ["Range"]),
        ("{% set c = a %}{{ c }}", ["a"]),
        ("{% for row in a %}{{ row.x }}{% endfor %}", ["a"]),
        ("{{ row.a }} {{ row | tojson }}", ["a", "b", "Range"]),
        ("{% for k, v in row.items() %}{{ v }}{% endfor %}", ["a", "b", "Range"]),
    ],
)
def test_exactly_the_columns_that_are_used_are_read(source, read):
    assert Template(source).columns(["a", "b", "Range"]) == read


def test_a_column_may_be_called_row():
    assert prompts("{{ row }} {{ text }}", Row=[1], text=["a"]) == ["1 a"]
    assert prompts("{{ row.x }}", row=[{"x": 1}], x=[2]) == ["1"]


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("{{ txet }}", "Did you mean 'text'"),
        ("a\n{{ unit price }}", "line 2"),
        ("{{ text | random }}", "random"),
        ("{{ " + "(" * 500 + "text" + ")" * 500 + " }}", "nested too deeply"),
        ("{% for a in text %}" * 30 + "{% endfor %}" * 30, "nested too deeply"),
    ],
    ids=range(5),
)
def test_a_wrong_template_is_the_job_s_fault(source, told):
    with pytest.raises(JobError, match=told) as caught:
        Template(source).columns(["text"])
    assert caught.value.place == ("prompt",)


@pytest.mark.parametrize("missing", [None, float("nan")])
@pytest.mark.parametrize("use", ["n", "'a' ~ n", "n | upper", "row", "[n] | join", "'%s' % n"])
def test_a_missing_value_is_never_printed(missing, use):
    present, absent = prompts("x {{ " + use + " }}", n=[1.5, missing])
    assert "1.5" in present
    failure(absent)


def test_a_missing_value_can_be_guarded():
    source = "{{ n | default('?') }}{% if n %} set{% endif %}{% if n is none %} none{% endif %}"
    assert prompts(source, n=[1, None]) == ["1 set", "? none"]
    assert prompts("{{ row | tojson }}", a=["é"], b=[None]) == ['{"a": "é", "b": null}']


def test_a_null_inside_a_struct_is_missing_too():
    present, absent = prompts("{{ order.items }}", order=[{"items": 2}, {"items": None}])
    assert present == "2"
    assert "'items' has no value" in failure(absent)


def test_a_row_of_blank_cells_is_not_asked_about_unless_it_has_attachments():
    some, none = prompts("Say: {{ a }}{{ b }}", a=["", " "], b=["x", ""])
    assert some == "Say: x"
    assert "blank" in failure(none)
    assert prompts("Say: {{ a }}", alone=False, a=[""]) == ["Say: "]
    assert prompts("Describe it", alone=False, a=[1, 2]) == ["Describe it"] * 2


def test_values_print_without_artefacts_of_their_storage():
    columns = {
        "a": pa.array([0.1], pa.float32()),
        "b": pa.array([datetime(2027, 1, 2)], pa.timestamp("ns")),
    }
    assert prompts("{{ a }} {{ b }}", **columns) == ["0.1 2027-01-02 00:00:00"]


def test_a_bad_cell_fails_its_own_row_only():
    text = pa.array([b"fine", b"\xff", b"x" * (MAX_PROMPT_CHARS + 1)]).view(pa.string())
    fine, undecodable, huge = prompts("{{ text }}", text=text)
    assert fine == "fine"
    assert "cannot be read" in failure(undecodable)
    assert "16,000,000 characters" in failure(huge)
    assert "binary" in failure(*prompts("{{ image }}", image=[b"\x89PNG"]))


def test_a_template_cannot_reach_into_python():
    failure(*prompts("{{ text.__class__.__mro__ }}", text=["a"]))


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("tags | map('lower')", "['a', 'b']"),
        ("'' ~ tags | reverse", "['B', 'A']"),
        ("tags | select | tojson", '["A", "B"]'),
        ("tags | batch(1) | string", "[['A'], ['B']]"),
        ("tags[0].lower()", "a"),
    ],
)
def test_a_filter_gives_data_and_never_an_address_in_memory(use, expected):
    assert prompts("{{ " + use + " }}", tags=[["A", "B"]]) == [expected]


@pytest.mark.parametrize(
    "use",
    [
        "text.upper",
        "'a' ~ text.upper",
        "[text['upper']]",
        "text.upper | tojson",
        "text | attr('upper') | string",
        "cycler(text)",
        "'a' ~ text.encode",
    ],
)
def test_what_is_not_data_is_never_printed(use):
    failure(*prompts("{{ " + use + " }}", text=["a"]))


@pytest.mark.parametrize("use", ["'a' ~ image", "[image]", "row | tojson", "image | trim"])
def test_binary_data_is_never_printed(use):
    assert "binary" in failure(*prompts("{{ " + use + " }}", image=[b"PNG"]))
    assert prompts("{{ image.decode() }}", image=[b"PNG"]) == ["PNG"]


def test_a_member_that_an_object_lacks_is_missing_even_if_named_like_a_method():
    source = "{% if order.items %}some{% endif %}{{ order.values | default('none') }}"
    assert prompts(source, order=[{"id": 1}]) == ["none"]


def test_filters_leave_text_as_it_is():
    text = "it's <b>A & B</b>"
    assert prompts("{{ text | tojson + '<' }}", text=[text]) == [f'"{text}"<']
    assert prompts("{{ 'a' | safe + text }}", text=[text]) == [f"a{text}"]


@pytest.mark.parametrize("missing", [None, float("nan")])
@pytest.mark.parametrize(
    "source",
    [
        "{{ items | join(', ') }}",
        "{{ items | map('upper') | join }}",
        "{{ items | last | trim }}",
        "{% for item in items %}{{ '- ' ~ item }}{% endfor %}",
        "{{ {'a': items[0]}.get('b' if items[1] is none else 'a') | upper }}",
    ],
)
def test_a_filter_treats_a_null_as_printing_does(source, missing):
    present, absent = prompts(source, items=[[1.5, 1.5], [1.5, missing]])
    assert "1.5" in present
    assert "has no value" in failure(absent)


def test_a_null_in_a_list_can_be_guarded_and_shows_when_the_list_is_printed_whole():
    source = (
        "{{ tags | select | join }} {{ tags | map('default', '?') | join }} {{ tags | tojson }}"
    )
    assert prompts(source + " {{ tags }}", tags=[["a", None]]) == ["a a? [\"a\", null] ['a', None]"]


def test_nanoseconds_print_the_same_whether_or_not_pandas_is_installed():
    columns = {
        "a": pa.array([86_400 * 10**9], pa.duration("ns")),
        "b": pa.array([[1001]], pa.list_(pa.timestamp("ns"))),
    }
    assert prompts("{{ a }} {{ b }}", **columns) == [
        "1 day, 0:00:00 [datetime.datetime(1970, 1, 1, 0, 0, 0, 1)]"
    ]


@pytest.mark.parametrize(
    "source",
    [
        "{% if n > 1 %}{% set word = 'many' %}{% endif %}{{ word | default('one') }} {{ 6 // n }}",
        "{% macro x() %}x{% endmacro %}{{ x() + '<' }}"
        "{% autoescape true %}{{ 6 // n }}{% endautoescape %}",
        "{% block b %}{{ 6 // n }}{% endblock %}",
    ],
)
def test_a_row_leaves_nothing_behind_for_the_next(source):
    table = pa.table({"n": [2, 1, 0, 3, 1], "word": [None] * 5})
    alone = [Template(source).render(row) for row in table.to_pylist()]
    assert list(map(str, Template(source).render_all(table))) == list(map(str, alone))
    assert [isinstance(prompt, str) for prompt in alone] == [True, True, False, True, True]
