"""The queries: each adds window columns to `id` and `s`. Polars gets them as expressions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Query:
    windows: str
    # From the `polars` module to the same columns, over the table sorted by `polars_order`.
    polars: Callable[[Any], list[Any]]
    polars_order: str | None = "ts"
    ordered_input: bool = False

    @property
    def sql(self) -> str:
        return f"select id, s, {self.windows} from t"


def around(rows: int) -> str:
    return f"over (order by ts rows between {rows} preceding and {rows} following)"


QUERIES = {
    "moving max": Query(
        "max(v) over (order by ts rows 1000 preceding)",
        lambda pl: [pl.col("v").rolling_max(1001, min_samples=1)],
    ),
    "moving stddev": Query(
        f"stddev_samp(v) {around(2000)}",
        lambda pl: [pl.col("v").rolling_std(4001, min_samples=1, center=True)],
    ),
    "moving max of text": Query(
        f"max(s) {around(500)}",
        lambda pl: [pl.col("s").rolling_max(1001, min_samples=1, center=True).alias("max")],
    ),
    "running sum by key": Query(
        "sum(v) over (partition by k order by ts), rank() over (partition by k order by ts)",
        lambda pl: [pl.col("v").cum_sum().over("k", order_by="ts"), pl.col("ts").rank("min").over("k")],
        polars_order=None,
    ),
    "min to the end": Query(
        "min(v) over (order by ts rows between current row and unbounded following)",
        lambda pl: [pl.col("v").cum_min(reverse=True)],
    ),
    "percentiles": Query(
        "ntile(100) over (order by v), percent_rank() over (order by v)",
        lambda pl: [
            (1 + 100 * pl.int_range(pl.len()) // pl.len()).alias("tile"),
            (pl.col("v").rank("min") - 1) / (pl.len() - 1),
        ],
        polars_order="v",
    ),
    "share of total": Query(
        "v / sum(v) over ()",
        lambda pl: [pl.col("v") / pl.col("v").sum()],
        polars_order=None,
    ),
    "average, ordered file": Query(
        "avg(v) over (order by ts range 10000 preceding)",
        lambda pl: [pl.col("v").rolling_mean_by("ts", "10000i", closed="both")],
        ordered_input=True,
    ),
}
