"""The `fields` shorthand, and the mistakes that can be made in it or in a schema."""

import datetime

import pytest

from rowcall.errors import JobError
from rowcall.schema import Shape, schema_from_fields

STRING = {"type": "string"}


@pytest.mark.parametrize(
    ("shorthand", "schema"),
    [
        ("boolean", {"type": "boolean"}),
        (["no", "yes"], {"type": "string", "enum": ["no", "yes"]}),
        ([1, 2], {"type": "integer", "enum": [1, 2]}),
        ({"type": "number", "minimum": 0}, {"type": "number", "minimum": 0}),
        ({"items": "string", "maxItems": 3}, {"type": "array", "items": STRING, "maxItems": 3}),
        ({"a": None, "b": None}, {"type": "string", "enum": ["a", "b"]}),
        ({"fields": {"b": "string"}}, schema_from_fields({"b": "string"})),
    ],
)
def test_shorthand_is_spelt_out(shorthand, schema):
    assert schema_from_fields({"a": shorthand}) == {
        "type": "object",
        "properties": {"a": schema},
        "required": ["a"],
        "additionalProperties": False,
    }


def test_an_optional_field_is_not_required():
    fields = {"a": {"type": "string", "optional": True}, "b": "string"}
    assert schema_from_fields(fields)["required"] == ["b"]


@pytest.mark.parametrize(
    "labels",
    [
        {"billing": "Payments", "bug": None},
        {"formal": "Stiff", "casual": "Loose"},  # one letter from the key `format`
        {1: "Poor", 2: "Good"},
    ],
)
def test_a_bare_mapping_gives_labels_and_meanings(labels):
    assert Shape(schema_from_fields({"a": labels})).choices == {"a": labels}


def test_labels_named_like_keys_go_under_enum():
    labels = {"type": "Wrong type", "description": "Wrong text"}
    assert Shape(schema_from_fields({"a": {"enum": labels}})).choices == {"a": labels}


@pytest.mark.parametrize(
    ("shorthand", "message", "place"),
    [
        ("strnig", "'strnig'. Did you mean 'string'", ()),
        ("bool", "Did you mean 'boolean'", ()),
        ({"type": "boolean", "descripton": "x"}, "Did you mean 'description'", ("descripton",)),
        ({"tpye": "boolean", "descripton": "x"}, "Did you mean 'type'", ()),
        ({"bug": "Crashes", "description": "x"}, "put them under `enum`", ("bug",)),
        ({"name": "str", "age": "int"}, "nested fields under `fields`", ()),
        ({"description": "x"}, "no type", ()),
        (["string"], "items: string", ()),
        ([], "Give a type", ()),
        (None, "Give a type", ()),
        (["a", 1], "mix integer and string", ()),
        (["a", "a"], "listed twice", ()),
        (["a", None], "null is not a label", ()),
        ([{"a": "x"}], "Give labels as", ()),
        ([datetime.date(2026, 1, 1)], "put it in quotes", (0,)),
        ({"type": "integer", "enum": ["a"]}, "of type string, not integer", ("type",)),
        ({"type": "string", "minimum": 1}, "does not apply", ("minimum",)),
        ({"type": "number", "minimum": "1"}, "must have the type number", ("minimum",)),
        ({"type": "number", "minimum": 2, "maximum": 1}, "no value can pass", ("minimum",)),
        ({"type": "string", "pattern": "("}, "regular expression", ("pattern",)),
        ({"type": "string", "optional": "yes"}, "true or false", ("optional",)),
        ({"type": "array"}, "Give a type", ("items",)),
        ({"fields": {"b": {"items": "nmber"}}}, "'number'", ("fields", "b", "items")),
    ],
)
def test_a_mistake_in_a_field_is_placed_and_explained(shorthand, message, place):
    with pytest.raises(JobError, match=message) as caught:
        schema_from_fields({"a": shorthand})
    assert caught.value.place == ("a", *place)


def nested(levels):
    return {"type": "array", "items": nested(levels - 1)} if levels else STRING


def doubling(levels):
    """A short schema that expands to 2 ** levels parts."""
    defs = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": defs | {f"d{levels}": STRING}}


@pytest.mark.parametrize(
    ("schema", "message", "place"),
    [
        ({"type": "strnig"}, "'strnig'. Did you mean 'string'", ("type",)),
        ({"type": ["string", None]}, "in quotes", ("type",)),
        ({"items": {"requird": []}}, "Did you mean 'required'", ("items", "requird")),
        ({"properties": {"a": "string"}}, "Expected a schema", ("properties", "a")),
        ({"properties": {1: STRING}}, "in quotes", ("properties",)),
        ({"properties": {"name": STRING}, "required": ["nmae"]}, "'name'", ("required",)),
        ({"properties": {"a": STRING, "A": STRING}}, "only in case", ()),
        ({"properties": {"": STRING}}, "cannot name a column", ()),
        ({"type": "string", "nullable": True}, 'Add "null"', ("nullable",)),
        ({"type": "integer", "enum": ["1"]}, "No answer can pass", ()),
        ({"maximum": float("nan")}, "not a JSON value", ("maximum",)),
        ({"$ref": "#/$defs/missing"}, "no part of this schema", ("$ref",)),
        ({"not": {"$ref": "other.json"}}, "Nothing is fetched", ("not", "$ref")),
        ({"anyOf": [STRING, {"$ref": "#"}]}, "defined as itself", ()),
        (nested(60), "over 20 levels", ("items", "items")),
        (nested(200), "over 64 levels", ("items", "items")),
        (doubling(40), "expands to over", ()),
        ({"enum": list(range(100_001))}, "over 100,000 values", ()),
    ],
)
def test_a_mistake_in_a_schema_is_placed_and_explained(schema, message, place):
    with pytest.raises(JobError, match=message) as caught:
        Shape(schema)
    assert caught.value.place == place


def test_fields_that_contain_themselves_are_refused():
    """YAML anchors can build such a mapping."""
    fields = {}
    fields["a"] = {"fields": fields}
    with pytest.raises(JobError, match="nests over"):
        schema_from_fields(fields)
