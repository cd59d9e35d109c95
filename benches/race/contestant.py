"""Runs an engine under a memory limit, and watches its time and memory from outside."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from job import THREADS, Job

COMMAND = os.environ.get("SPILLRING_COMMAND", "target/release/spillring")


@dataclass(frozen=True)
class Lap:
    seconds: float
    peak_mib: int
    rows: int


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

    def lap(self, job: Job, folder: Path, patience_seconds: float, output: Path | None = None) -> Lap | None:
        """`None` if the engine fails or takes too long. It spills in `folder`."""
        with tempfile.TemporaryDirectory(dir=folder) as spills:
            report = Path(spills, "report.json")
            if self.engine == "spillring":
                cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: self.cores]))
                argv = ["taskset", "-c", cores, COMMAND, "sql", "--threads", str(self.cores)]
                argv += [f"--table={name}={file}" for name, file in job.tables.items()]
                argv += ["-m", f"{self.limit_mib}MiB", "--spill-dir", spills, "--stats", str(report)]
                argv += ["--output", str(output)] if output else ["--format", "none"]
                argv += ["--", job.sql]
            else:
                script = str(Path(__file__).with_name("peer.py"))
                argv = [sys.executable, "-B", script, self.engine, str(self.limit_mib)]
                argv += [json.dumps(asdict(job)), spills, str(output or "")]
            if (watched := watch(argv, patience_seconds)) is None:
                return None
            seconds, peak_mib, printed = watched
            reported = json.loads(printed or report.read_text())
        # spillring is timed as a whole process; a peer is spared its start-up.
        seconds = seconds if self.engine == "spillring" else reported["seconds"]
        return Lap(seconds, peak_mib, reported["output_rows"])


def watch(argv: list[str], patience_seconds: float) -> tuple[float, int, str] | None:
    """Runs a process to its end. Returns its seconds, its peak MiB apart from code, and what it printed."""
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
    return (seconds, peak_kib // 1024, printed) if process.returncode == 0 else None
