"""One query in one other engine, in a process of its own. Prints its rows and seconds as JSON.

The clock starts once the engine is imported, and results are counted and dropped as they stream.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

from queries import QUERIES, Query

THREADS = 2


@dataclass
class Job:
    query: Query
    file: str
    spill_folder: str
    limit_mib: int  # 0 for none


# Each engine is a generator that yields once when it is ready, and then its batches' row counts.


def polars(job: Job) -> Iterator[int]:
    os.environ["POLARS_MAX_THREADS"] = str(THREADS)
    os.environ["POLARS_OOC_SPILL_DIR"] = job.spill_folder
    if job.limit_mib:
        os.environ["POLARS_OOC_MEMORY_BUDGET_MB"] = str(job.limit_mib)
    import polars as pl

    yield 0
    frame = pl.scan_parquet(job.file)
    if job.query.polars_order:
        frame = frame.sort(job.query.polars_order)
    counts: list[int] = []
    result = frame.select("id", "s", *job.query.polars(pl))
    result.sink_batches(lambda part: counts.append(len(part)), engine="streaming", lazy=False)
    yield from counts


def duckdb(job: Job) -> Iterator[int]:
    import duckdb

    __import__("pyarrow")
    settings = {"threads": THREADS, "temp_directory": job.spill_folder, "preserve_insertion_order": False}
    limit = {"memory_limit": f"{job.limit_mib}MiB"} if job.limit_mib else {}
    connection = duckdb.connect(config=settings | limit)
    connection.execute("set enable_progress_bar = false")
    connection.read_parquet(job.file).create_view("t")
    yield 0
    yield from map(len, connection.sql(job.query.sql).to_arrow_reader(8192))


def datafusion(job: Job) -> Iterator[int]:
    from datafusion import RuntimeEnvBuilder, SessionConfig, SessionContext

    # String views make its sorts several times slower.
    settings = SessionConfig({"datafusion.execution.parquet.schema_force_view_types": "false"})
    environment = RuntimeEnvBuilder().with_disk_manager_specified(job.spill_folder)
    if job.limit_mib:
        environment = environment.with_fair_spill_pool(job.limit_mib << 20)
    session = SessionContext(settings.with_target_partitions(THREADS), environment)
    session.register_parquet("t", job.file)
    yield 0
    for batch in session.sql(job.query.sql).execute_stream():
        yield len(batch.to_pyarrow())


def main(engine: str, limit_mib: str, query: str, file: str, spill_folder: str) -> None:
    run = {"polars": polars, "duckdb": duckdb, "datafusion": datafusion}[engine]
    counts = run(Job(QUERIES[query], file, spill_folder, int(limit_mib)))
    next(counts)
    start = time.perf_counter()
    rows = sum(counts)
    print(json.dumps({"output_rows": rows, "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
