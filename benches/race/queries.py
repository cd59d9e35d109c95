"""The queries over the race's table `t`. Polars gets them as expressions, which it runs faster than SQL."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

from table import Kind

# Polars reads its number of threads when it is imported.
if TYPE_CHECKING:
    from polars import LazyFrame


@dataclass(frozen=True)
class Query:
    sql: str
    # From the `polars` module and the table to the same columns.
    polars: Callable[[Any, Any], Any]
    table: Kind = "shuffled"


def window(
    calls: str, polars: Callable[[Any], list[Any]], order: str | None = "ts", table: Kind = "shuffled"
) -> Query:
    """Adds window columns to `id` and `s`. Polars gets the table in this `order`, without a needless sort."""

    def frame(pl: ModuleType, t: "LazyFrame") -> "LazyFrame":
        if order:
            t = t.set_sorted(order) if (table, order) == ("ordered", "ts") else t.sort(order)
        columns = (column.alias(f"w{at}") for at, column in enumerate(polars(pl)))
        return t.select("id", "s", *columns)

    return Query(f"select id, s, {calls} from t", frame, table)


def around(rows: int) -> str:
    return f"over (order by ts rows between {rows} preceding and {rows} following)"


WINDOWS = {
    "moving max": window(
        "max(v) over (order by ts rows 1000 preceding)",
        lambda pl: [pl.col("v").rolling_max(1001, min_samples=1)],
    ),
    "moving stddev": window(
        f"stddev_samp(v) {around(2000)}",
        lambda pl: [pl.col("v").rolling_std(4001, min_samples=1, center=True)],
    ),
    "moving max of text": window(
        f"max(s) {around(500)}",
        lambda pl: [pl.col("s").rolling_max(1001, min_samples=1, center=True)],
    ),
    "running sum by key": window(
        "sum(v) over (partition by k order by ts), rank() over (partition by k order by ts)",
        lambda pl: [pl.col("v").cum_sum().over("k", order_by="ts"), pl.col("ts").rank("min").over("k")],
        order=None,
    ),
    "min to the end": window(
        "min(v) over (order by ts rows between current row and unbounded following)",
        lambda pl: [pl.col("v").cum_min(reverse=True)],
    ),
    "percentiles": window(
        "ntile(100) over (order by v), percent_rank() over (order by v)",
        lambda pl: [
            1 + 100 * pl.int_range(pl.len()) // pl.len(),
            (pl.col("v").rank("min") - 1) / (pl.len() - 1),
        ],
        order="v",
    ),
    "share of total": window("v / sum(v) over ()", lambda pl: [pl.col("v") / pl.col("v").sum()], order=None),
    "average of many keys": window(
        "avg(v) over (partition by id - id % 5)",
        lambda pl: [pl.col("v").mean().over(pl.col("id") // 5)],
        order=None,
    ),
    "average, ordered file": window(
        "avg(v) over (order by ts range 10000 preceding)",
        lambda pl: [pl.col("v").rolling_mean_by("ts", "10000i", closed="both")],
        table="ordered",
    ),
    "running sum by key, ordered file": window(
        "sum(v) over (partition by k order by ts)",
        lambda pl: [pl.col("v").cum_sum().over("k")],
        table="ordered",
    ),
    "moving min by key, skewed": window(
        "min(v) over (partition by k order by ts rows 49 preceding)",
        lambda pl: [pl.col("v").rolling_min(50, min_samples=1).over("k", order_by="ts")],
        order=None,
        table="skewed",
    ),
    "previous value by text, skewed": window(
        "lag(v) over (partition by s order by ts)",
        lambda pl: [pl.col("v").shift().over("s", order_by="ts")],
        order=None,
        table="skewed",
    ),
}

RELATIONAL = {
    "filter and total": Query(
        "select count(*), sum(v) from t where k < 100 and s like 'a%'",
        lambda pl, t: t.filter(pl.col("k") < 100, pl.col("s").str.starts_with("a")).select(
            pl.len(), pl.sum("v")
        ),
    ),
    "few groups": Query(
        "select k, avg(v), min(s) from t group by k",
        lambda pl, t: t.group_by("k").agg(pl.mean("v"), pl.min("s")),
    ),
    "many groups": Query(
        "select ts % 3000000 bucket, count(*), sum(v) from t group by 1",
        lambda pl, t: t.group_by(pl.col("ts") % 3_000_000).agg(pl.len(), pl.sum("v")),
    ),
    "distinct text": Query("select distinct s from t", lambda pl, t: t.select("s").unique()),
    "join of all rows": Query(
        "select a.id, a.v, b.s from t a join t b on a.id = b.id + 1",
        lambda pl, t: t.select("id", "v").join(t.select(pl.col("id") + 1, "s"), on="id"),
    ),
    "selective semi-join": Query(
        "select id, s from t where id in (select ts from t where k < 50)",
        lambda pl, t: t.select("id", "s").join(
            t.filter(pl.col("k") < 50).select(id="ts"), on="id", how="semi"
        ),
    ),
    "distinct count by key, skewed": Query(
        "select k, count(distinct s), max(v) from t group by k",
        lambda pl, t: t.group_by("k").agg(pl.col("s").drop_nulls().n_unique(), pl.max("v")),
        "skewed",
    ),
    "join to an aggregate, skewed": Query(
        "select id, most from t join (select s, max(v) most from t group by s) m using (s)",
        lambda pl, t: t.select("id", "s").join(t.group_by("s").agg(pl.max("v")), on="s").drop("s"),
        "skewed",
    ),
}

QUERIES = WINDOWS | RELATIONAL
