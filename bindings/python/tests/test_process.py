"""What the package does to its process: threads, signals, memory, import and exit."""

import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

import spillring

ENDLESS = "select value from range(1000000000000000)"


@pytest.fixture(autouse=True)
def interruptible() -> Iterator[None]:
    """A shell starts a background job with SIGINT ignored, and Python then installs no handler."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_importing_changes_nothing_and_needs_no_other_package(python: Callable[[str], str]) -> None:
    python("""
        import atexit, os, sys

        def state():
            with open("/proc/self/status") as status:
                lines = [line for line in status if line.startswith(("SigC", "SigI", "SigB", "Threads"))]
            return lines, os.listdir("/proc/self/fd"), dict(os.environ), atexit._ncallbacks()

        before, modules = state(), set(sys.modules)
        import spillring
        assert state() == before

        spillring.connect("16MiB").sql("select 1").write("a.parquet")
        # The C library takes signals past the 31 standard ones for itself, once there are threads.
        assert [line[-8:] for line in state()[0][1:]] == [line[-8:] for line in before[0][1:]]
        added = {name.partition(".")[0] for name in set(sys.modules) - modules}
        assert added - sys.stdlib_module_names == {"spillring"}
    """)


def test_threads_share_a_connection(con: spillring.Connection) -> None:
    def work(number: int) -> object:
        con.register(f"t{number}", pa.table({"v": range(number, number + 5000)}))
        query = f"select sum(m) from (select max(v) over (order by v rows 2 preceding) as m from t{number})"
        return pa.table(con.sql(query)).column(0)[0].as_py()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(16))) == [sum(range(n, n + 5000)) for n in range(16)]


def test_a_thread_with_a_small_stack_plans_a_deep_query(python: Callable[[str], str]) -> None:
    printed = python("""
        import threading, spillring
        threading.stack_size(1 << 20)
        query = "select " + " + ".join(["value"] * 300) + " as x from range(2)"
        threading.Thread(target=lambda: print(spillring.connect("16MiB").sql(query))).start()
    """)
    assert "300" in printed


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    "use",
    [pa.table, repr, lambda result: result.write_parquet("out.parquet")],
    ids=["stream", "repr", "write"],
)
def test_ctrl_c_cancels_a_query_and_frees_its_memory(
    con: spillring.Connection, use: Callable[[spillring.Result], object]
) -> None:
    idle_pools = con.stats()["memory"]["pools"]

    def interrupt() -> None:
        # This thread runs only if the query has released the GIL.
        wait_until(lambda: con.stats()["memory"]["pools"] > idle_pools)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        use(con.sql(f"select rank() over (order by value % 10) from ({ENDLESS})"))
    wait_until(lambda: con.stats()["memory"]["pools"] == idle_pools)
    assert os.listdir() == []
    assert "(1 row)" in repr(con.sql("select 1"))


def test_ctrl_c_stops_a_consumer_in_the_middle_of_a_stream(con: spillring.Connection) -> None:
    stream = pa.RecordBatchReader.from_stream(con.sql(f"{ENDLESS} where value % 1000000000000000 < 20000"))
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(pa.ArrowException, match="KeyboardInterrupt"):
        stream.read_all()


def test_a_slow_query_shows_progress_and_clears_it(
    capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("spillring._progress.DELAY_SECONDS", 0)
    monkeypatch.setattr("spillring._progress.INTERVAL_SECONDS", 0)
    for progress in (None, True):
        con = spillring.connect("16MiB", progress=progress)
        con.register("t", pa.table({"v": range(3000)}))
        con.sql("select v from t order by -v").write("out.csv")
        shown = capsys.readouterr().err
        assert "rows 3,000 in (100%), 3,000 out" in shown and shown.endswith(" \r") if progress else not shown


def test_the_interpreter_exits_cleanly_while_a_generator_is_being_read(python: Callable[[str], str]) -> None:
    printed = python("""
        import itertools, time, pyarrow as pa, spillring

        def batches():
            for number in itertools.count():
                yield pa.record_batch({"v": [number] * 8192})
                time.sleep(0.05)

        con = spillring.connect("16MiB")
        con.register("t", pa.RecordBatchReader.from_batches(pa.schema({"v": pa.int64()}), batches()))
        left_open = pa.RecordBatchReader.from_stream(con.sql("select * from t"))
        print(left_open.read_next_batch().num_rows > 0)
    """)
    assert printed == "True\n"


def test_a_forked_child_is_told_to_connect_again(python: Callable[[str], str]) -> None:
    printed = python("""
        import os, spillring
        con = spillring.connect("16MiB")
        if os.fork() == 0:
            try:
                con.sql("select 1")
            except spillring.UsageError as error:
                print(error, spillring.connect("16MiB").sql("select 40 + 2"), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "connect again" in printed and "42" in printed


def test_a_window_over_a_stream_keeps_to_the_memory_bound() -> None:
    path = Path(__file__).parents[1] / "benches" / "targets.py"
    stream_growth_mib = runpy.run_path(str(path))["stream_growth_mib"]
    assert stream_growth_mib(megabytes=128, limit_mib=16) <= 16 + 32


def test_the_package_gives_the_command() -> None:
    def run(*arguments: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "spillring", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=600)

    assert run("--version").stdout == f"spillring {spillring.__version__}\n"
    assert run("sql", "--format", "csv", "select 6 * 7 as x").stdout == "x\n42\n"
    assert [run("sql", "select nothing").returncode, run("sql", "--no-such-flag").returncode] == [1, 2]
