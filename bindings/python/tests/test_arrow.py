"""Arrow streams, into the engine and out of it."""

import datetime as dt
import itertools
from collections.abc import Iterable, Iterator
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest

import spillring

SCHEMA = pa.schema({"id": pa.int64(), "s": pa.string()})


def batch(number: int, rows: int = 1000) -> pa.RecordBatch:
    ids = range(number * rows, (number + 1) * rows)
    return pa.record_batch({"id": ids, "s": [None if i % 7 == 0 else f"{i:0100}" for i in ids]}, SCHEMA)


def reader(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(SCHEMA, batches)


def one_row(result: spillring.Result) -> tuple[object, ...]:
    (row,) = pa.table(result).to_pylist()
    return tuple(row.values())


def test_values_of_every_kind_survive_slicing_and_replay(con: spillring.Connection) -> None:
    long = "long enough not to be inlined"
    columns = {
        "null": pa.nulls(3),
        "bool": pa.array([True, None, False]),
        "decimal": pa.array([Decimal("1.50"), None, Decimal("-2")], pa.decimal128(9, 2)),
        "instant": pa.array([dt.datetime(2025, 1, 1), None, None], pa.timestamp("us", "Europe/Oslo")),
        "view": pa.array(["a", None, long], pa.string_view()),
        "large": pa.array([b"\0", None, b""], pa.large_binary()),
        "category": pa.array(["x", None, "y"]).dictionary_encode(),
        "list": pa.array([[long, None], None, []], pa.list_(pa.string_view())),
        "fixed": pa.array([[1, 2], None, [3, None]], pa.list_(pa.int32(), 2)),
        "struct": pa.array([{"a": 1, "b": [1.5]}, None, {"a": None, "b": None}]),
        "map": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int64())),
    }
    table = pa.concat_tables([pa.table(columns)] * 4000).combine_chunks().slice(1)
    table = table.append_column("id", pa.array(range(len(table))))
    for source in (table, table.to_reader()):
        con.register("t", source)
        for query in ("select * from t", "select * from t order by id"):
            assert pa.table(con.sql(query)).to_pylist() == table.to_pylist()


def test_polars_goes_in_and_comes_out(con: spillring.Connection) -> None:
    frame = pl.DataFrame({"k": ["a", "b", "a", None], "v": [1, 2, 3, 4], "n": None})
    con.register("t", frame.with_columns(pl.col("k").cast(pl.Categorical)))
    result = con.sql("select k, sum(v) over (partition by k) as total, n from t where v > $1 order by v", [0])
    assert pl.DataFrame(result).rows() == [("a", 4, None), ("b", 2, None), ("a", 4, None), (None, 4, None)]


def test_a_consumer_that_holds_the_gil_does_not_starve_a_generator(con: spillring.Connection) -> None:
    con.register("t", reader(batch(number) for number in range(30)))
    assert pl.DataFrame(con.sql("select id from t"))["id"].sum() == sum(range(30_000))


def test_an_empty_stream_keeps_its_columns(con: spillring.Connection) -> None:
    con.register("t", reader([]))
    assert pa.table(con.sql("select * from t")).equals(SCHEMA.empty_table())
    assert one_row(con.sql("select count(*) from t")) == (0,)


def test_a_stream_is_read_once_however_many_scans_need_it() -> None:
    con = spillring.connect(memory_limit="16MiB")
    made = []

    def counted() -> Iterator[pa.RecordBatch]:
        for number in range(300):
            made.append(number)
            yield batch(number)

    con.register("t", reader(counted()))
    assert "first 10 rows" in repr(con.sql("select * from t"))
    assert len(made) < 100
    both = "select count(*), count(b.s) from (select id from t where id % 100 = 0) a join t b using (id)"
    assert one_row(con.sql(both)) == (3000, sum(i % 7 != 0 for i in range(0, 300_000, 100)))
    assert one_row(con.sql("select count(*) from t")) == (300_000,)
    assert made == list(range(300))
    stats = con.stats()
    assert stats["tiers"][0]["bytes_written"] > 0 and stats["memory"]["peak_bytes"] <= 16 << 20


def test_an_unknown_wrapper_of_a_reader_is_not_taken_for_a_collection(con: spillring.Connection) -> None:
    class Wrapper:
        inner = reader([batch(0)])

        def __arrow_c_stream__(self, requested_schema: object = None) -> object:
            return self.inner.__arrow_c_stream__()

    con.register("t", Wrapper())
    assert [one_row(con.sql("select count(*) from t")) for _ in range(2)] == [(1000,)] * 2


def test_a_stream_that_is_not_kept_refuses_a_second_scan(con: spillring.Connection) -> None:
    con.register("t", reader([batch(0)]), keep=False)
    assert one_row(con.sql("select count(*) from t")) == (1000,)
    assert con.stats()["memory"]["blocks"] == 0
    with pytest.raises(spillring.QueryError, match="read already"):
        one_row(con.sql("select count(*) from t"))


def test_a_producers_failure_reaches_every_scan(con: spillring.Connection) -> None:
    def failing() -> Iterator[pa.RecordBatch]:
        yield batch(0)
        raise ValueError("the feed broke")

    con.register("t", reader(failing()))
    for _ in range(2):
        with pytest.raises(spillring.QueryError, match="the feed broke"):
            one_row(con.sql("select count(*) from t"))


def test_a_failure_after_the_first_batch_reaches_the_consumer() -> None:
    con = spillring.connect(memory_limit="32MiB", threads=1)
    stream = pa.RecordBatchReader.from_stream(con.sql("select 1 / (value - 90000) from range(100000)"))
    for _ in range(2):
        with pytest.raises(pa.ArrowException, match="(?i)by zero"):
            stream.read_all()


def test_an_endless_stream_passes_through_and_stops_with_its_consumer(con: spillring.Connection) -> None:
    con.register("t", reader(map(batch, itertools.count())), keep=False)
    stream = pa.RecordBatchReader.from_stream(con.sql("select id from t where id % 2 = 0"))
    for _ in range(5):
        assert all(value % 2 == 0 for value in stream.read_next_batch()["id"].to_pylist())
    stream.close()


def test_one_large_batch_is_sorted_in_less_memory_than_it_takes() -> None:
    table = pa.table({"id": range(40_000), "s": [f"{i * 7919 % 40_000:0800}" for i in range(40_000)]})
    con = spillring.connect(memory_limit="16MiB")
    con.register("t", table)
    assert pa.table(con.sql("select * from t order by s")).equals(table.sort_by("s"))
    assert con.stats()["memory"]["peak_bytes"] <= 16 << 20


def test_a_result_is_a_table_of_another_connection(con: spillring.Connection) -> None:
    other = spillring.connect(memory_limit="16MiB")
    con.register("t", other.sql("select value from range(50000)"))
    assert one_row(con.sql("select sum(value) from t")) == (sum(range(50_000)),)
