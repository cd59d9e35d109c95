"""Runs an engine under a memory limit, and watches its time and memory from outside."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from peer import THREADS
from queries import QUERIES

COMMAND = "target/release/spillring"


@dataclass(frozen=True)
class Lap:
    seconds: float
    peak_mib: int


@dataclass(frozen=True)
class Contestant:
    engine: str
    limit_mib: int  # 0 for none
    cores: int = THREADS  # of spillring

    @staticmethod
    def parse(text: str) -> "Contestant":
        """From `duckdb` or `duckdb:256`."""
        engine, _, limit = text.partition(":")
        return Contestant(engine, int(limit or 0))

    def __str__(self) -> str:
        return f"{self.engine}, {self.limit_mib} MiB" if self.limit_mib else self.engine

    def lap(self, query: str, file: Path, rows: int, patience_seconds: float) -> Lap | None:
        """`None` if the engine fails, takes too long or returns the wrong number of rows.

        `query` is a name in `QUERIES` or, for spillring, any SQL.
        """
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            report = Path(folder, "report.json")
            if self.engine == "spillring":
                sql = QUERIES[query].sql if query in QUERIES else query
                cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: self.cores]))
                argv = ["taskset", "-c", cores, COMMAND, "sql", "-t", f"t={file}", sql]
                argv += ["-m", f"{self.limit_mib}MiB", "--threads", str(self.cores), "--format", "none"]
                argv += ["--spill-dir", folder, "--stats", str(report)]
            else:
                script = str(Path(__file__).with_name("peer.py"))
                argv = [sys.executable, "-B", script, self.engine, str(self.limit_mib)]
                argv += [query, str(file), folder]
            if (watched := watch(argv, patience_seconds)) is None:
                return None
            whole, printed = watched
            reported = json.loads(printed or report.read_text())
        if reported["output_rows"] != rows:
            return None
        # spillring is timed as a whole process; a peer is spared its start-up.
        return Lap(whole.seconds if self.engine == "spillring" else reported["seconds"], whole.peak_mib)


def watch(argv: list[str], patience_seconds: float) -> tuple[Lap, str] | None:
    """Runs a process to its end, sampling the resident memory that is not its code."""
    start, peak_kib, ended = time.perf_counter(), 0, threading.Event()
    process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)

    def sample() -> None:
        nonlocal peak_kib
        while not ended.wait(0.01):
            try:
                lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            except OSError:
                return
            sizes = (int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem")))
            peak_kib = max(peak_kib, sum(sizes))

    threading.Thread(target=sample).start()
    deadline = threading.Timer(patience_seconds, process.kill)
    deadline.start()
    printed, _ = process.communicate()
    seconds = time.perf_counter() - start
    deadline.cancel()
    ended.set()
    return (Lap(seconds, peak_kib // 1024), printed) if process.returncode == 0 else None
