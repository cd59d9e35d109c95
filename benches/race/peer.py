"""One query in one other engine, in a process of its own. Prints its rows and seconds as JSON.

The clock starts once the engine is imported and connected. Results are counted and dropped, unless they are
to be written to a file for a check.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from job import THREADS, Job
from queries import QUERIES


@dataclass
class Settings:
    spill_folder: str
    limit_mib: int  # 0 for none


# Each engine gets ready, and returns a function that runs the job and passes each batch to a consumer.
Run = Callable[[Callable[[Sized], None]], None]


def polars(job: Job, settings: Settings, *, streaming: bool) -> Run:
    os.environ["POLARS_MAX_THREADS"] = str(THREADS)
    os.environ["POLARS_OOC_SPILL_DIR"] = settings.spill_folder
    if settings.limit_mib:
        os.environ["POLARS_OOC_MEMORY_BUDGET_MB"] = str(settings.limit_mib)
    import polars as pl

    def run(consume: Callable[[Sized], None]) -> None:
        frame = QUERIES[job.name].polars(pl, pl.scan_parquet(job.tables["t"]))
        if streaming:
            frame.sink_batches(consume, engine="streaming", lazy=False)
        else:
            consume(frame.collect(engine="in-memory"))

    return run


def duckdb(job: Job, settings: Settings) -> Run:
    import duckdb

    config = {"threads": THREADS, "temp_directory": settings.spill_folder, "preserve_insertion_order": False}
    limit = {"memory_limit": f"{settings.limit_mib}MiB"} if settings.limit_mib else {}
    connection = duckdb.connect(config=config | limit)
    connection.execute("set enable_progress_bar = false; set parquet_metadata_cache = true")

    def run(consume: Callable[[Sized], None]) -> None:
        for name, file in job.tables.items():
            connection.read_parquet(file).create_view(name)
        for batch in connection.sql(job.sql).to_arrow_reader(8192):
            consume(batch)

    return run


def datafusion(job: Job, settings: Settings) -> Run:
    from datafusion import RuntimeEnvBuilder, SessionConfig, SessionContext

    # String views make its sorts several times slower.
    config = SessionConfig({"datafusion.execution.parquet.schema_force_view_types": "false"})
    environment = RuntimeEnvBuilder().with_disk_manager_specified(settings.spill_folder)
    if settings.limit_mib:
        environment = environment.with_fair_spill_pool(settings.limit_mib << 20)
    session = SessionContext(config.with_target_partitions(THREADS), environment)

    def run(consume: Callable[[Sized], None]) -> None:
        for name, file in job.tables.items():
            session.register_parquet(name, file)
        for batch in session.sql(job.sql).execute_stream():
            consume(batch.to_pyarrow())

    return run


ENGINES: dict[str, Callable[[Job, Settings], Run]] = {
    "polars": partial(polars, streaming=True),
    "polars-in-memory": partial(polars, streaming=False),
    "duckdb": duckdb,
    "datafusion": datafusion,
}


def main(engine: str, limit_mib: str, job: str, spill_folder: str, output: str = "") -> None:
    run = ENGINES[engine](Job(**json.loads(job)), Settings(spill_folder, int(limit_mib)))
    counts: list[int] = []
    kept: list[Any] = []

    def consume(batch: Sized) -> None:
        counts.append(len(batch))
        if output:
            kept.append(pa.table(batch))

    start = time.perf_counter()
    run(consume)
    seconds = time.perf_counter() - start
    if output:
        pq.write_table(pa.concat_tables(kept) if kept else pa.table({"none": []}), output)
    print(json.dumps({"output_rows": sum(counts), "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
