"""For an input that holds only the latest rows: keep the newest row ever seen for each key."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowcall.errors import JobError
from rowcall.storage import ROW_FAULT, Location, Source, conform, rows_per_chunk


def accumulate(latest: Source, key: str, kept: Location, into: Location) -> None:
    """Write the rows of `kept` whose key is not in `latest`, and then all of `latest`."""
    earlier = [Source(kept, kept)] if kept.exists() else []
    try:
        schema = pa.unify_schemas(
            [s.schema for s in (*earlier, latest)], promote_options="permissive"
        )
    except pa.ArrowException as error:
        raise JobError(
            f"The input's columns no longer fit the rows kept so far: {error}. "
            "Give each column the type that it had.",
            "accumulate",
        ) from error
    schema = pa.schema(field.with_nullable(True) for field in schema)
    keys = _keys(latest, key, schema.field(key).type)
    with into.replacing() as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for source in (*earlier, latest):
            rows = rows_per_chunk(source.row_bytes, 262_144)
            for batch in source.batches(source.schema.names, rows):
                table = conform(batch, schema)
                if source is not latest:
                    table = table.filter(pc.invert(pc.is_in(table[key], keys)))
                writer.write_table(table)


def _keys(source: Source, key: str, kind: pa.DataType) -> pa.Array:
    chunks = []
    for table in source.batches([key, ROW_FAULT], 262_144):
        for fault in table[ROW_FAULT].drop_null()[:1]:
            raise JobError(f"{fault} A row that cannot be read cannot be kept.", "input")
        chunks += table[key].cast(kind).chunks
    keys = pa.chunked_array(chunks, kind).combine_chunks()
    if pa.types.is_dictionary(kind):
        keys = keys.dictionary_decode()
    if keys.null_count:
        raise JobError(f"Row {pc.index(keys.is_null(), True)} has no '{key}'. Give it one.", "key")
    counts = keys.value_counts()
    for repeated in counts.filter(pc.greater(counts.field("counts"), 1)).field("values")[:1]:
        raise JobError(f"Several rows have the {key} '{repeated}'. Keep only the latest.", "key")
    return keys
