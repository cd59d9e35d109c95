"""Measures the package's two targets. It needs pyarrow, and the package built in release.

    python bindings/python/benches/targets.py target/release/spillring

1. How much a window over a 640 MB Arrow stream, at a limit of 64 MiB, grows the process.
2. How long that window takes over a Parquet file, from Python and from the command.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import spillring

QUERY = "select id, s, max(v) over (order by ts rows 1000 preceding) from t"
SCHEMA = pa.schema({"id": pa.int64(), "ts": pa.int64(), "v": pa.int64(), "s": pa.binary()})
ROW_BYTES = 64
BATCH_ROWS = 15_625
ROUNDS = 5


def batches(megabytes: int) -> Iterator[pa.RecordBatch]:
    """Batches of 1 MB that do not compress."""
    source = random.Random(1)

    def noise(kind: pa.DataType) -> pa.Array:
        values = pa.py_buffer(source.randbytes(BATCH_ROWS * kind.byte_width))
        return pa.Array.from_buffers(kind, BATCH_ROWS, [None, values])

    first_ids = pa.array(range(BATCH_ROWS))
    for number in range(megabytes):
        ids = pc.add(first_ids, number * BATCH_ROWS)
        payload = noise(pa.binary(ROW_BYTES - 28)).cast(pa.binary())
        yield pa.record_batch([ids, noise(pa.int64()), noise(pa.int64()), payload], schema=SCHEMA)


def stream_window(megabytes: int, limit_mib: int) -> None:
    """The process that is watched. It tells when it is ready, and waits to be told to start."""
    next(batches(1))
    print(flush=True)
    input()
    con = spillring.connect(limit_mib << 20)
    con.register("t", pa.RecordBatchReader.from_batches(SCHEMA, batches(megabytes)))
    rows = sum(batch.num_rows for batch in pa.RecordBatchReader.from_stream(con.sql(QUERY)))
    assert rows == megabytes * BATCH_ROWS


def data_mib(process: int) -> float:
    """Resident memory that is not the program's code."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem"))) / 1024


def stream_growth_mib(megabytes: int, limit_mib: int) -> float:
    command = [sys.executable, __file__, "--watched", str(megabytes), str(limit_mib)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        assert child.stdin and child.stdout
        child.stdout.readline()
        before = peak = data_mib(child.pid)
        child.stdin.write(b"\n")
        while child.poll() is None:
            peak = max(peak, data_mib(child.pid))
            time.sleep(0.002)
    assert child.returncode == 0
    return peak - before


def parquet_seconds(binary: str, folder: str) -> tuple[float, float]:
    """The median times of a whole Python process and of the command, taken in turn."""
    with pq.ParquetWriter(f"{folder}/t.parquet", SCHEMA, use_dictionary=False) as writer:
        for batch in batches(640):
            writer.write_batch(batch)
    script = f"""import spillring
con = spillring.connect("64MiB")
con.register("t", "t.parquet")
con.sql("{QUERY}").write_parquet("out.parquet")"""
    commands = [
        [sys.executable, "-c", script],
        [binary, "sql", "-m", "64MiB", "-t", "t=t.parquet", "-o", "out.parquet", QUERY],
    ]
    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for command, seconds in zip(commands, times, strict=True):
            start = time.perf_counter()
            subprocess.run(command, cwd=folder, check=True)
            seconds.append(time.perf_counter() - start)
            Path(folder, "out.parquet").unlink()
    return statistics.median(times[0]), statistics.median(times[1])


def main() -> None:
    match sys.argv[1:]:
        case ["--watched", megabytes, limit_mib]:
            stream_window(int(megabytes), int(limit_mib))
        case [binary]:
            growth_mib = stream_growth_mib(640, 64)
            print(f"a window over a 640 MB stream at 64 MiB grows the process by {growth_mib:.1f} MiB")
            with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
                python, command = parquet_seconds(str(Path(binary).resolve()), folder)
            print(f"over Parquet it takes {python:.2f} s from Python, and {command:.2f} s as a command")
            print(json.dumps({"growth_mib": growth_mib, "python_over_command": python / command}))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
