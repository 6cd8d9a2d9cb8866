"""What models are told about an answer's format."""

import pytest

from rowcall.errors import Failure
from rowcall.schema import Shape, schema_from_fields

DIALECTS = ("openai", "anthropic", "grammar")
OPTIONAL = {"type": "string", "optional": True}
TREE = {"type": "object", "properties": {"parts": {"type": "array", "items": {"$ref": "#"}}}}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("union", ["oneOf", "anyOf"])
def test_label_meanings_go_beside_a_plain_enum(dialect, union):
    labels = [{"const": "a", "description": "First"}, {"const": "b", "title": "Second"}]
    shape = Shape({"description": "Pick one", union: labels})
    assert shape.choices == {"answer": {"a": "First", "b": "Second"}}
    assert shape.for_dialect(dialect).schema["properties"]["answer"] == {
        "type": "string",
        "enum": ["a", "b"],
        "description": 'Pick one\n"a": First\n"b": Second',
    }


def test_a_constraint_that_cannot_be_sent_is_described_and_still_checked():
    shape = Shape(schema_from_fields({"stars": {"type": "integer", "maximum": 5}}))
    schema, strict = shape.for_dialect("anthropic")
    assert strict
    assert schema["properties"]["stars"] == {"type": "integer", "description": "(at most 5)"}
    with pytest.raises(Failure, match="must be at most"):
        shape.accept('{"stars": 6}')


def fields(count, shorthand):
    return schema_from_fields({f"f{n}": shorthand for n in range(count)})


def lists(levels):
    return {"items": lists(levels - 1)} if levels else "string"


@pytest.mark.parametrize(
    ("schema", "loose_in"),
    [
        (TREE, {"anthropic"}),
        ({"type": "object"}, {"openai", "anthropic"}),
        ({"enum": list(range(1_000))}, set()),
        ({"enum": list(range(1_001))}, {"openai"}),
        ({"enum": [f"{n:060}" for n in range(251)]}, {"openai"}),
        ({"enum": ["two\nlines"]}, {"openai"}),
        (fields(1, lists(9)), set()),
        (fields(1, lists(10)), {"openai"}),
        (fields(40, OPTIONAL), set()),
        (fields(41, OPTIONAL), {"anthropic"}),
    ],
)
def test_strict_mode_is_given_up_only_past_its_limits(schema, loose_in):
    shape = Shape(schema)
    assert {dialect for dialect in DIALECTS if not shape.for_dialect(dialect).strict} == loose_in


def test_the_prompt_text_holds_every_description_meaning_and_constraint():
    schema = schema_from_fields(
        {
            "team": {"enum": {"billing": "Payments", "bug": "Crashes"}, "description": "Who acts"},
            "people": {"items": {"fields": {"name": OPTIONAL | {"maxLength": 9}}}, "maxItems": 3},
        }
    )
    assert Shape(schema).describe().splitlines() == [
        "Reply with one JSON object and nothing else.",
        "Its keys:",
        '- "team": one of "billing", "bug". Who acts',
        '  - "billing": Payments',
        '  - "bug": Crashes',
        '- "people": list; at most 3 items.',
        "  - each item: object.",
        '    - "name": string; at most 9 characters; optional.',
    ]


def test_the_prompt_text_explains_recursion():
    assert Shape(TREE).describe().splitlines()[-2:] == [
        "  - each item: Part1.",
        "- Part1 has the same form as the whole answer.",
    ]
