"""Invariants over generated schemas, each drawn together with an answer that is valid under it."""

import json
from contextlib import suppress

import duckdb
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from rowcall.errors import Failure, JobError
from rowcall.schema import Shape, schema_from_fields
from rowcall.schema._document import SchemaDocument
from rowcall.schema._validator import SchemaValidator

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)

NAMES = st.sampled_from(["a", "b", "answer", "type", "é x.y"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)


def json_values(scalars, keys):
    return st.recursive(
        scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8
    )


LEAVES = st.one_of(
    st.tuples(st.just(schema), values)
    for schema, values in [
        ({"type": "string", "maxLength": 5}, st.text(max_size=5)),
        ({"type": "string", "pattern": "^(?!b)", "format": "uri"}, st.just("a:b")),
        ({"type": "integer", "maximum": 2**63 - 1}, st.integers(-(2**63), 2**63 - 1)),
        ({"type": "number"}, st.floats(allow_nan=False, allow_infinity=False)),
        ({"type": ["boolean", "null"]}, st.none() | st.booleans()),
        ({"oneOf": [{"const": "x", "description": "X"}, {"const": "y"}]}, st.sampled_from("xy")),
        ({"type": "object"}, st.dictionaries(NAMES, st.booleans())),
    ]
)


@st.composite
def compounds(draw, inner):
    (schema, value), (other, other_value) = draw(inner), draw(inner)
    first, second = draw(st.lists(NAMES, min_size=2, max_size=2, unique=True))
    record = {"type": "object", "properties": {first: schema, second: other}, "required": [first]}
    forms = [
        (record, {first: value, second: other_value}),
        (record, {first: value}),
        ({"type": "array", "items": schema, "minItems": 2, "maxItems": 9}, [value, value]),
        ({"type": "array", "prefixItems": [schema, other], "items": False}, [value, other_value]),
        ({"anyOf": [schema, other]}, other_value),
        ({"anyOf": [schema, {"type": "null"}]}, value),
        ({"allOf": [schema, {"not": {"const": "never so"}}]}, value),
    ]
    return draw(st.sampled_from(forms))


CASES = st.recursive(LEAVES, compounds, max_leaves=8)


def holds(cell, value, arrow_type):
    """Whether a cell read back from a file is this value."""
    if value is None:
        return cell is None
    if pa.types.is_struct(arrow_type):
        return value.keys() <= cell.keys() and all(
            holds(cell[field.name], value.get(field.name), field.type) for field in arrow_type
        )
    if pa.types.is_list(arrow_type):
        return all(holds(*pair, arrow_type.value_type) for pair in zip(cell, value, strict=True))
    return cell == value or json.loads(cell) == value


@seeded
@given(CASES)
def test_a_valid_answer_is_read_back_from_parquet_by_every_reader(tmp_path_factory, case):
    shape, answer = Shape({"properties": {"x": case[0]}}), {"x": case[1]}
    path = tmp_path_factory.getbasetemp() / "answers.parquet"
    pq.write_table(shape.table([shape.accept(json.dumps(answer)), None]), path)
    for rows in (
        pq.read_table(path).to_pylist(),
        pl.read_parquet(path).to_dicts(),
        [{"x": x} for (x,) in duckdb.read_parquet(str(path)).fetchall()],
    ):
        assert holds(rows[0], answer, pa.struct(shape.arrow))
        assert rows[1] == {"x": None}


@seeded
@given(CASES, st.lists(json_values(SCALARS, NAMES), max_size=5))
def test_any_reply_is_either_invalid_or_valid_and_storable(case, replies):
    shape, answers = Shape(case[0]), [None]
    for reply in [case[1], *replies]:
        with suppress(Failure):
            answers.append(shape.accept(json.dumps(reply)))
            Draft202012Validator(case[0]).validate(json.loads(answers[-1]))
    assert shape.table(answers).num_rows == len(answers) > 1


@seeded
@given(CASES, st.lists(json_values(SCALARS, NAMES), max_size=5))
def test_verdicts_and_places_are_those_of_another_implementation(case, values):
    schema = {"$defs": {"a b": case[0]}, "additionalProperties": {"$ref": "#/$defs/a b"}}
    ours, theirs = SchemaValidator(SchemaDocument(schema)), Draft202012Validator(schema)
    for value in [case[1], *values]:
        with suppress(orjson.JSONEncodeError):
            answer = orjson.loads(orjson.dumps({"x": value}))
            errors = list(theirs.iter_errors(answer))
            assert ours.passes(answer) == (not errors)
            if not any(error.context for error in errors):  # a union is explained by a branch
                expected = [tuple(error.absolute_path) for error in errors]
                assert [place for place, _ in ours.faults(answer)] == expected


@seeded
@given(CASES)
def test_a_valid_answer_survives_the_grammar_and_the_wrapper(case):
    shape = Shape(case[0])
    reply = shape.example(case[1])
    Draft202012Validator(shape.for_dialect("grammar").schema).validate(json.loads(reply))
    assert json.loads(shape.accept(reply)) == case[1]


def subschemas(schema):
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for child in children + ([schema["items"]] if "items" in schema else []):
        yield from subschemas(child)


@seeded
@given(CASES, st.sampled_from(["openai", "anthropic"]))
def test_a_strict_schema_obeys_its_provider(case, dialect):
    schema, strict = Shape(case[0]).for_dialect(dialect)
    assert strict == ('{"type": "object"}' not in json.dumps(case[0]))
    assert schema["type"] == "object"
    allowed = {"type", "description", "enum", "anyOf", "items", "minItems"}
    allowed |= {"properties", "required", "additionalProperties"}
    allowed |= {"maximum", "maxItems"} if dialect == "openai" else set()
    for part in subschemas(schema) if strict else ():
        assert part.keys() <= allowed
        assert part.keys() & {"type", "anyOf"}
        assert dialect == "openai" or part.get("minItems", 0) <= 1
        if part.get("type") == "object":
            assert part["additionalProperties"] is False
            assert dialect == "anthropic" or part["required"] == list(part["properties"])


KEYWORDS = ["type", "enum", "const", "items", "prefixItems", "fields", "properties", "required"]
KEYWORDS += ["additionalProperties", "anyOf", "allOf", "$ref", "description"]
WORDS = st.sampled_from([*KEYWORDS, "#", "string", "array", "object"])


@settings(seeded, max_examples=300)
@given(st.dictionaries(WORDS, json_values(WORDS | SCALARS, WORDS), max_size=3))
def test_any_mapping_gives_a_working_shape_or_a_job_error(mapping):
    for build in (Shape, lambda fields: Shape(schema_from_fields(fields))):
        with suppress(JobError):
            shape = build(mapping)
            Draft202012Validator.check_schema(shape.for_dialect("openai").schema)
            assert shape.describe()
            assert shape.table([None]).num_rows == 1
