"""Tables of files, statements, parameters and errors."""

import datetime as dt
import os
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spillring


def rows(result: spillring.Result) -> list[tuple[object, ...]]:
    return [tuple(row.values()) for row in pa.table(result).to_pylist()]


def test_a_window_over_a_glob_is_written_to_parquet(con: spillring.Connection) -> None:
    values = [number * 7919 % 1000 for number in range(6000)]
    os.mkdir("ticks")
    for start in range(0, 6000, 2000):
        part = {"ts": range(start, start + 2000), "v": values[start : start + 2000]}
        pq.write_table(pa.table(part), f"ticks/{start}.parquet")
    con.register("t", "ticks/*.parquet")
    result = con.sql("select ts, max(v) over (order by ts rows 9 preceding) as m from t order by ts")
    assert result.columns == ["ts", "m"]
    assert result.write_parquet("out") == 6000
    expected = [max(values[max(0, row - 9) : row + 1]) for row in range(6000)]
    assert pq.read_table("out")["m"].to_pylist() == expected


def test_options_are_the_commands_flags(con: spillring.Connection) -> None:
    Path("a.csv").write_text("03/04/2025|007|-\n")
    con.register("T", Path("a.csv"), delimiter="|", no_header=True, date_order="dmy", null=["-", "?"])
    assert rows(con.sql("select * from t")) == [(dt.date(2025, 4, 3), "007", None)]
    con.sql("select '=1' as formula").write("b.csv", escape_formulas=True)
    assert "'=1" in Path("b.csv").read_text()
    with pytest.raises(spillring.UsageError, match="delimeter.*delimiter"):
        con.register("t", "a.csv", delimeter="|")


def test_a_table_is_replaced_only_by_one_that_opens(con: spillring.Connection) -> None:
    Path("a.csv").write_text("x\n1\n")
    Path("b.csv").write_text("x\n2\n")
    con.register("t", pa.table({"x": [0]}))
    con.register("t", "a.csv")
    planned_before = con.sql("select x from t")
    con.register("t", "b.csv")
    with pytest.raises(spillring.Error, match="missing.csv"):
        con.register("t", "missing.csv")
    os.chdir("/")
    assert rows(con.sql("select x from t")) == [(2,)]
    assert rows(planned_before) == [(1,)]


def test_a_query_is_lazy_and_other_statements_are_not(con: spillring.Connection) -> None:
    failing = con.sql("select 1 / (value - 5) from range(10)")
    made = con.sql("create table k (x bigint); insert into k values (1); insert into k values ($1)", [2])
    assert made.columns == []
    assert rows(con.sql("select x from k order by x")) == [(1,), (2,)]
    with pytest.raises(spillring.UsageError, match="not a query"):
        made.write("k.csv")
    with pytest.raises(spillring.QueryError, match="(?i)by zero"):
        failing.write_parquet("never.parquet")
    assert os.listdir() == []


def test_a_result_is_a_view_and_can_be_read_again(con: spillring.Connection) -> None:
    con.register("t", con.sql("select value from range(4)"))
    con.register("t", con.sql("select value * 2 as value from t"))
    result = con.sql("select sum(a.value * b.value) from t a join t b using (value)")
    assert rows(result) == rows(result) == [(56,)]


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        -(2**63),
        2**64,
        0.1,
        float("inf"),
        "it's $2; -- é\0",
        b"\xff\0",
        Decimal("-0.0120"),
        Decimal("1E+3"),
        dt.date(1999, 12, 31),
        dt.time(1, 2, 3, 4),
        dt.datetime(2500, 1, 2, 3, 4, 5, 6),
        dt.datetime(2025, 1, 2, 3, tzinfo=dt.timezone(dt.timedelta(hours=-5))),
    ],
    ids=repr,
)
def test_a_parameter_comes_back_as_it_was_given(con: spillring.Connection, value: object) -> None:
    assert rows(con.sql("select $1", [value])) == [(value,)]


def test_parameters_by_name_and_in_any_clause(con: spillring.Connection) -> None:
    query = "select value from range(10) where value > $low order by value limit $rows"
    assert rows(con.sql(query, {"low": 5.5, "rows": 2})) == [(6,), (7,)]
    later = con.sql("select $1 + $2", [dt.datetime(2025, 1, 1), dt.timedelta(hours=-1, microseconds=1)])
    assert rows(later) == [(dt.datetime(2024, 12, 31, 23, 0, 0, 1),)]


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda con: con.sql("selec 1"), spillring.QueryError, "selec"),
        (lambda con: con.sql("select * from nowhere"), spillring.QueryError, "nowhere"),
        (lambda con: con.sql("select " + "(" * 5000 + "1" + ")" * 5000), spillring.QueryError, "limit"),
        (lambda con: con.sql(" ; "), spillring.UsageError, "no SQL"),
        (lambda con: con.sql("select $1, $2", [1]), spillring.QueryError, r"\$2"),
        (lambda con: con.sql("select $1", [1, 2]), spillring.UsageError, r"\$2"),
        (lambda con: con.sql("select $1", [object()]), spillring.UsageError, "no SQL type"),
        (lambda con: con.sql("select $1", "a"), spillring.UsageError, "list"),
        (lambda con: con.register("t", [1]), spillring.UsageError, "__arrow_c_stream__"),
        (lambda con: con.register("t", pa.chunked_array([[1]])), spillring.UsageError, "single column"),
        (lambda con: con.register("a=b", "a.csv"), spillring.UsageError, "name"),
        (lambda con: con.sql("select 1").write("a.xyz"), spillring.UsageError, "a.xyz"),
        (lambda con: con.sql("select 1").write("no/a.csv"), spillring.Error, "no/a.csv"),
        (lambda _: spillring.connect("64 parsecs"), spillring.UsageError, "parsecs"),
        (lambda _: spillring.connect(threads=0), spillring.UsageError, "threads"),
        (lambda _: spillring.connect(config="none.toml"), spillring.UsageError, "none.toml"),
    ],
)
def test_a_failure_names_its_cause(
    con: spillring.Connection,
    call: Callable[[spillring.Connection], object],
    kind: type[Exception],
    words: str,
) -> None:
    with pytest.raises(kind, match=words) as raised:
        call(con)
    assert isinstance(raised.value, spillring.Error)
    assert rows(con.sql("select 1")) == [(1,)]


def test_arguments_win_over_the_configuration_file() -> None:
    Path("c.toml").write_text('[memory]\nlimit = "24MiB"\n[[tier]]\nname = "fast"\npath = "."\n')
    stats = spillring.connect(config="c.toml").stats()
    assert (stats["memory"]["limit_bytes"], stats["tiers"][0]["name"]) == (24 << 20, "fast")
    assert spillring.connect(16 << 20, config="c.toml").stats()["memory"]["limit_bytes"] == 16 << 20


def test_a_closed_connection_refuses_calls_but_a_running_stream_goes_on(con: spillring.Connection) -> None:
    result = con.sql("select value from range(100000)")
    running = pa.RecordBatchReader.from_stream(result)
    con.close()
    with pytest.raises(spillring.UsageError, match="closed"):
        result.write("a.csv")
    assert running.read_all().num_rows == 100000


def test_a_result_shows_its_first_rows_as_text(con: spillring.Connection) -> None:
    result = con.sql("select value, '<b>' || chr(27) as \"<i>\", null as n from range(1000000000000)")
    assert len(repr(result).splitlines()) == 3 + 10 + 1
    assert repr(result).splitlines()[3].split()[1:] == ["<b>\\x1b", "NULL"]
    assert "&lt;b&gt;" in result._repr_html_() and "&lt;i&gt;" in result._repr_html_()
    assert repr(con.sql("select 1 where false")).endswith("(0 rows)")
    assert "SpillringSortExec" in repr(con.sql("explain select value from range(9) order by -value"))
