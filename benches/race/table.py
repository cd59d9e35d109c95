"""Makes the table that the queries read: 64 bytes a row, in Snappy-compressed Parquet."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

GROUP_ROWS = 120_000
KEYS = 1000
TEXT_BYTES = 32
SCHEMA = pa.schema({"id": pa.int64(), "k": pa.int32(), "ts": pa.int64(), "v": pa.float64(), "s": pa.string()})


def ensure(folder: Path, rows: int, *, ordered: bool) -> Path:
    """The file, written a row group at a time if it is not there. `ordered` files ascend in `ts`."""
    path = folder / f"{'ordered' if ordered else 'shuffled'}-{rows}.parquet"
    if path.exists():
        return path
    random = np.random.default_rng(2026)
    ids = random.permutation(rows)
    ticks = np.arange(rows) if ordered else random.permutation(rows)
    declared = [pq.SortingColumn(SCHEMA.get_field_index("ts"))] if ordered else None
    draft = path.with_name("draft")
    with pq.ParquetWriter(draft, SCHEMA, use_dictionary=["k"], sorting_columns=declared) as writer:
        for start in range(0, rows, GROUP_ROWS):
            group = slice(start, start + GROUP_ROWS)
            count = len(ids[group])
            digits = np.frombuffer(random.bytes(count * TEXT_BYTES // 2).hex().encode(), f"S{TEXT_BYTES}")
            columns = [
                ids[group],
                random.integers(KEYS, size=count),
                ticks[group] * 10 + random.integers(10, size=count),
                random.uniform(0, 1000, count),
                digits,
            ]
            writer.write_table(pa.table(columns, names=SCHEMA.names).cast(SCHEMA))
    os.sync()
    return draft.rename(path)
