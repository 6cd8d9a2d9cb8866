"""Which replies are accepted, and the columns in which they end up."""

import json
import re
from typing import Literal

import pyarrow as pa
import pytest
from pydantic import BaseModel

from rowcall.errors import Failure, Kind
from rowcall.schema import Shape, issues_as_feedback, schema_from_fields

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
TICKET = Shape(
    schema_from_fields(
        {
            "team": {"billing": "Payments", "bug": "Crashes"},
            "count": {"type": "integer", "optional": True},
            "score": {"type": "number", "optional": True},
            "note": {"type": "string", "optional": True},
        }
    )
)


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: int = 0


class Home(BaseModel):
    cat: Cat | None
    pet: Cat | Dog
    next_door: list["Home"] = []


def rejection(shape, text):
    with pytest.raises(Failure) as caught:
        shape.accept(text)
    assert caught.value.kind is Kind.INVALID
    return caught.value


def stored(shape, text):
    return shape.table([shape.accept(text)]).to_pylist()[0]


@pytest.mark.parametrize(
    "reply",
    [
        ' {"team": "bug"}\n',
        '```json\n{"team": "bug"}\n```\n',
        '```{"team": "bug"}```',
        '{"team": "bug", "count": null}',
        '{"team": "BUG"}',
    ],
)
def test_what_a_provider_does_to_an_answer_is_undone(reply):
    assert TICKET.accept(reply) == '{"team":"bug"}'


@pytest.mark.parametrize(
    ("member", "keyword"),
    [
        ('"count": "3"', "type"),
        ('"count": 3.5', "type"),
        ('"count": true', "type"),
        ('"score": false', "type"),
        ('"other": null', "additionalProperties"),
        ('"count": 9223372036854775808', "storable"),
        ('"count": -9223372036854775809', "storable"),
        ('"count": 9007199254740993.0', "storable"),
        ('"count": 1e30', "storable"),
        ('"score": 9007199254740993', "storable"),
        ('"score": 100000000000000000000001', "storable"),
        ('"score": NaN', "json"),
        ('"score": 1e999', "json"),
        ('"note": "\\ud800"', "json"),
        ('"note": "\ud800"', "json"),
    ],
)
def test_values_are_never_coerced_or_rounded(member, keyword):
    failure = rejection(TICKET, f'{{"team": "bug", {member}}}')
    assert [issue.keyword for issue in failure.issues] == [keyword]


def test_values_at_the_edge_of_their_column_are_kept():
    note = "``` 12345678901234567890123"
    answer = {"team": "bug", "count": -(2**63), "score": 2**60, "note": note}
    assert stored(TICKET, json.dumps(answer)) == answer
    assert stored(TICKET, '{"team": "bug", "count": 3.0}')["count"] == 3


def test_letter_case_is_not_guessed_between_two_labels():
    shape = Shape({"enum": ["us", "US"]})
    assert shape.accept('"US"') == '"US"'
    rejection(shape, '"Us"')


def test_an_empty_list_is_an_answer_and_prose_is_not():
    shape = Shape({"type": "array", "items": STRING})
    assert stored(shape, "[]") == stored(shape, '{"answer": []}') == {"answer": []}
    for reply in ("Sorry, I found none.", "", "Here you are: []", "null"):
        rejection(shape, reply)


def test_the_wrapper_is_never_confused_with_a_key_named_answer():
    assert Shape({"type": "object"}).accept('{"answer": 1}') == '{"answer":1}'
    either = Shape({"anyOf": [STRING, schema_from_fields({"answer": "integer"})]})
    assert either.accept('{"answer": "a"}') == '"a"'
    assert either.accept('{"answer": {"answer": 1}}') == '{"answer":1}'
    assert either.accept('{"answer": 1}') == '{"answer":1}'


def test_a_worked_example_is_checked_and_wrapped_like_a_reply():
    assert Shape({"enum": ["a", "b"]}).example("a") == '{"answer":"a"}'
    assert TICKET.example({"team": "bug"}) == '{"team":"bug"}'
    with pytest.raises(Failure, match="must be one of"):
        TICKET.example({"team": "sales"})


@pytest.mark.parametrize(
    ("schema", "arrow_type", "value"),
    [
        ({"type": ["integer", "null"]}, pa.int64(), None),
        ({"anyOf": [INTEGER, {"type": "number"}, NULL]}, pa.float64(), 4),
        ({"allOf": [{"type": "number"}, INTEGER]}, pa.int64(), 4),
        ({"oneOf": [{"const": 1}, {"const": 2}]}, pa.int64(), 2),
        ({"type": "string", "format": "date"}, pa.string(), "2026-02-28"),
        ({"prefixItems": [INTEGER, INTEGER], "items": False}, pa.list_(pa.int64()), [1, 2]),
        ({"items": {"properties": {"a": STRING}}}, pa.list_(pa.struct({"a": "string"})), []),
    ],
)
def test_a_column_takes_its_type_from_the_schema(schema, arrow_type, value):
    shape = Shape({"type": "object", "properties": {"x": schema}})
    assert shape.arrow == shape.table([]).schema == pa.schema({"x": arrow_type})
    assert stored(shape, json.dumps({"x": value})) == {"x": value}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({}, "text"),
        ({"type": ["string", "integer"]}, "1"),
        ({"enum": [1, True, "a"]}, True),
        ({"type": "object", "additionalProperties": False}, {}),
        ({"type": "object", "additionalProperties": INTEGER}, {"a": 1}),
        ({"properties": {"a": STRING}, "additionalProperties": True}, {"a": "x", "b": 2}),
        ({"prefixItems": [STRING, INTEGER]}, ["a", 1]),
    ],
)
def test_what_no_one_type_holds_is_stored_as_json_text(schema, value):
    shape = Shape({"type": "object", "properties": {"x": schema}})
    assert json.loads(stored(shape, json.dumps({"x": value}))["x"]) == value


def test_a_pydantic_model_with_unions_and_recursion_is_repaired_and_stored():
    inner = {"cat": None, "pet": {"kind": "Dog", "tricks": None}, "next_door": None}
    reply = {"cat": {"kind": "cat", "lives": None}, "pet": {"kind": "cat"}, "next_door": [inner]}
    assert stored(Shape(Home.model_json_schema()), json.dumps(reply)) == {
        "cat": {"kind": "cat", "lives": None},
        "pet": '{"kind":"cat"}',
        "next_door": '[{"cat":null,"pet":{"kind":"dog"}}]',
    }


def test_an_issue_in_a_union_speaks_of_the_branch_that_was_meant():
    reply = '{"cat": null, "pet": {"kind": "dog", "tricks": "many"}}'
    failure = rejection(Shape(Home.model_json_schema()), reply)
    assert str(failure) == "$.pet.tricks: 'many' must have the type integer"


def test_conditions_on_declared_properties_are_checked_and_keep_the_columns():
    either = [{"required": ["a"]}, {"required": ["b"]}]
    shape = Shape({"type": "object", "properties": {"a": STRING, "b": STRING}, "anyOf": either})
    assert stored(shape, '{"a": "x", "b": null}') == {"a": "x", "b": None}
    rejection(shape, '{"a": null, "b": null}')


def test_properties_without_a_type_still_need_an_object():
    rejection(Shape({"properties": {"a": STRING}}), '"Sorry"')


def test_an_older_draft_is_read_by_its_own_rules():
    draft = "http://json-schema.org/draft-07/schema#"
    shape = Shape({"$schema": draft, "items": [INTEGER], "additionalItems": False})
    assert stored(shape, "[1]") == {"answer": [1]}
    rejection(shape, "[1, 2]")


UUID = "123e4567-e89b-12d3-a456-426614174000"
EMAILS = ["jo@example.com", "o'neil+tag@mail.example.co.uk", "josé@bücher.de", "jo@corp.local"]
NOT_EMAILS = ["jo@", "@handle", "Jo <jo@example.com>", "a@example.com, b@example.com", "jo@example"]
NOT_EMAILS += [
    "jo doe@example.com",
    "jo..doe@example.com",
    "jo@example.com\n",
    "jo@.local",
    "local",
]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", ["2026-02-28"], ["2026-02-30", "20260228", "2026-W09-6"]),
        ("date-time", ["2026-02-28T10:00:00Z"], ["2026-02-28", "2026-02-28T10:00:00+01:75"]),
        ("time", ["10:00:00+01:00"], ["25:00:00Z", "10:00:00", "10:00:00+01:75"]),
        ("email", EMAILS, NOT_EMAILS),
        ("uuid", [UUID, UUID.upper()], [f"{UUID}}}", f"{UUID}-", f"{UUID[:-2]}_0", UUID[:-1]]),
        ("ipv4", ["192.0.2.1"], ["192.0.2", "192.0.2.256", "192.0.2.01"]),
        ("ipv6", ["2001:db8::1"], ["2001:db8::1/64", "2001::db8::1"]),
    ],
)
def test_formats_are_checked(name, good, bad):
    shape = Shape({"type": "string", "format": name})
    assert [stored(shape, json.dumps(text))["answer"] for text in good] == good
    assert {rejection(shape, json.dumps(text)).issues[0].keyword for text in bad} == {"format"}


def test_issues_are_few_and_short():
    failure = rejection(Shape({"items": INTEGER}), json.dumps(["x" * 5_000] * 100))
    assert len(failure.issues) == 10
    assert all(len(issue.message) <= 300 for issue in failure.issues)
    assert failure.issues[0].message.endswith("must have the type integer")


def test_replies_past_the_limits_are_invalid():
    assert "nests over" in str(rejection(Shape({}), "[" * 500 + "]" * 500))
    assert "characters long" in str(rejection(Shape({}), json.dumps("x" * 4_000_000)))
    branch = {"type": "array", "items": {"$ref": "#"}}
    doubling = Shape({"anyOf": [branch, branch]})
    assert "too deep" in str(rejection(doubling, "[" * 40 + "1" + "]" * 40))


def test_feedback_names_each_issue():
    failure = rejection(TICKET, '{"team": "sales", "count": "3"}')
    assert issues_as_feedback(failure.issues).splitlines() == [
        "Your answer does not fit the required format.",
        "- $.team: 'sales' must be one of ['billing', 'bug']",
        "- $.count: '3' must have the type integer",
        "Reply again with the whole corrected answer, as JSON and nothing else.",
    ]


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        ({"type": ["string", "null"]}, 1, "1 must have the type string or null"),
        ({"minLength": 1}, "", "'' has too few characters: the least is 1"),
        ({"maxItems": 0}, [1], "[1] has too many items: the most is 0"),
        ({"exclusiveMinimum": 1}, 1, "1 must be above 1"),
        ({"format": "date"}, "today", "'today' must have the format date"),
        ({"not": {"const": 1}}, 1, "1 must not fit {'const': 1}"),
        ({"oneOf": [{}, INTEGER]}, 1, "1 must fit exactly one of the alternatives"),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1}, "the field 'b' is missing"),
        ({"propertyNames": {"pattern": "^a"}}, {"b": 1}, "'b' must match the pattern '^a'"),
        ({"unevaluatedItems": False}, ["a"], "Unevaluated items"),
    ],
)
def test_each_kind_of_issue_has_its_words(schema, value, message):
    failure = rejection(Shape({"properties": {"x": schema}}), json.dumps({"x": value}))
    assert str(failure).startswith(f"$.x: {message}")


@pytest.mark.parametrize(
    "pattern", ["a$", r"a\Z", "^a{,2}b", "[[&&]", r"[\]$]", r"\$", "(?i)A", r"^[\w-]{2,255}$"]
)
@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
@pytest.mark.filterwarnings("ignore:Possible (nested set|set intersection):FutureWarning")
def test_a_pattern_of_keys_matches_as_in_python(pattern, draft):
    shape = Shape({"type": "object", "patternProperties": {pattern: INTEGER}, **draft})
    for key in ["a", "a\n", "aab", "aaab", "[", "&", "$", "]", "n"]:
        reply = json.dumps({key: "text"})
        if re.search(pattern, key):
            assert "must have the type integer" in str(rejection(shape, reply))
        else:
            assert shape.accept(reply)


def test_a_field_may_be_named_like_a_keyword_of_rowcalls_own():
    shape = Shape({"properties": {"x-rowcall-a": INTEGER}, "x-rowcall-pattern": 1})
    assert "must have the type integer" in str(rejection(shape, '{"x-rowcall-a": []}'))


def test_a_pattern_that_times_out_under_not_passes_no_answer():
    shape = Shape({"type": "string", "not": {"pattern": "^(a|aa)+$"}})
    assert "too long to match" in str(rejection(shape, json.dumps("a" * 100 + "!")))
    assert shape.accept('"b"') == '"b"'


def test_a_pattern_that_backtracks_without_end_fails_only_that_answer():
    shape = Shape({"type": "string", "pattern": "^(a|aa)+$"})
    assert shape.accept('"aaa"') == '"aaa"'
    with pytest.raises(Failure, match="too long to match"):
        shape.accept(json.dumps("a" * 100 + "!"))


@pytest.mark.parametrize(
    ("step", "good", "bad"),
    [
        (
            0.01,
            ["19.99", "4.35", "0.07", "-1.15", "3", "1e2", "123456789012.34"],
            ["19.995", "1e-9"],
        ),
        (0.1, ["0.3"], ["0.30000000000000004"]),
        (1e-8, ["0.00000029"], ["0.000000295"]),
        (5, ["15", "15.0"], ["16", "9007199254740991"]),
    ],
)
def test_a_multiple_is_one_of_the_decimals_as_written(step, good, bad):
    shape = Shape({"type": "number", "multipleOf": step})
    assert [stored(shape, text)["answer"] for text in good] == list(map(float, good))
    assert {rejection(shape, text).issues[0].keyword for text in bad} == {"multipleOf"}
