"""Makes the table that the queries read, in Snappy-compressed Parquet.

`shuffled` has 64 bytes a row, 1,000 equally frequent keys and text of one length. `ordered` is the same,
but ascends in `ts`. `skewed` has Zipf-distributed keys, NULLs, and text of varying length that repeats.
"""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

Kind = Literal["shuffled", "ordered", "skewed"]

GROUP_ROWS = 120_000
KEYS = 1000
TEXT_BYTES = 32
SCHEMA = pa.schema({"id": pa.int64(), "k": pa.int32(), "ts": pa.int64(), "v": pa.float64(), "s": pa.string()})
SKEWED_KEYS = 500_000
NULL_SHARE = 0.08
FOLDERS = [
    "/",
    "/var/log/",
    "/srv/data/warehouse/",
    "/home/shared/projects/reports/archive/quarterly/drafts/",
]


def even_values(random: np.random.Generator, count: int) -> list[Any]:
    digits = np.frombuffer(random.bytes(count * TEXT_BYTES // 2).hex().encode(), f"S{TEXT_BYTES}")
    return [random.integers(KEYS, size=count), random.uniform(0, 1000, count), digits]


def skewed_values(random: np.random.Generator, count: int) -> list[Any]:
    files = random.zipf(1.05, count)
    folders = pa.array(FOLDERS).take(files % len(FOLDERS))
    paths = pc.binary_join_element_wise(folders, pa.array(files).cast(pa.string()), ".txt", "")
    columns = [random.zipf(1.2, count) % SKEWED_KEYS, random.lognormal(3, 1, count).round(2), paths]
    return [pc.if_else(random.random(count) < NULL_SHARE, None, column) for column in columns]


def ensure(folder: Path, rows: int, kind: Kind) -> Path:
    """The file, written a row group at a time if it is not there. `id` and `ts` are unique."""
    path = folder / f"{kind}-{rows}.parquet"
    if path.exists():
        return path
    random = np.random.default_rng(2026)
    ids = random.permutation(rows)
    ticks = np.arange(rows) if kind == "ordered" else random.permutation(rows)
    declared = [pq.SortingColumn(SCHEMA.get_field_index("ts"))] if kind == "ordered" else None
    draft = path.with_name("draft")
    with pq.ParquetWriter(draft, SCHEMA, use_dictionary=["k"], sorting_columns=declared) as writer:
        for start in range(0, rows, GROUP_ROWS):
            group = slice(start, start + GROUP_ROWS)
            count = len(ids[group])
            k, v, s = (skewed_values if kind == "skewed" else even_values)(random, count)
            ts = ticks[group] * 10 + random.integers(10, size=count)
            writer.write_table(pa.table([ids[group], k, ts, v, s], names=SCHEMA.names).cast(SCHEMA))
    os.sync()
    return draft.rename(path)
