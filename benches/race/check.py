"""Compares two engines' results by a checksum that does not depend on the order of the rows.

Exact values are hashed row by row. Each column of floats or decimals is summed, with weights between -1 and 1
that come from the row's hash, so a value in the wrong row changes the sum although rounding does not.
"""

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

import duckdb
from contestant import Contestant
from job import Job

# Of the sum of a column's magnitudes.
FLOAT_TOLERANCE = 1e-9
# For each row, since engines round or cut the last digit of an average of decimals.
DECIMAL_TOLERANCE = 1e-6
PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Checksum:
    rows: int
    exact: int
    # For each inexact column, its weighted sum and the error that this may have.
    sums: list[list[float]]

    def matches(self, other: "Checksum") -> bool:
        if (self.rows, self.exact, len(self.sums)) != (other.rows, other.exact, len(other.sums)):
            return False
        pairs = zip(self.sums, other.sums, strict=True)
        return all(math.isclose(a, b, abs_tol=error) for (a, error), (b, _) in pairs)


def of_file(file: Path) -> Checksum:
    result = duckdb.read_parquet(str(file))
    kinds = {f"#{at}": kind.id for at, kind in enumerate(result.types, 1)}
    inexact = [column for column, kind in kinds.items() if kind in ("float", "double", "decimal")]
    hashed = (f"{column} is null" if column in inexact else f"{column}::varchar" for column in kinds)
    row_hash = f"hash({', '.join(hashed)})"
    sums = (f"[fsum({c}::double * ({row_hash} / 2^63 - 1)), fsum(abs({c}::double))]" for c in inexact)
    rows, exact, *found = result.aggregate(", ".join(["count(*)", f"sum({row_hash})", *sums])).fetchall()[0]
    if rows == 0:
        return Checksum(0, 0, [])
    slack = (rows * DECIMAL_TOLERANCE if kinds[column] == "decimal" else 0 for column in inexact)
    errors = [(size or 0) * FLOAT_TOLERANCE + more for (_, size), more in zip(found, slack, strict=True)]
    return Checksum(
        rows, exact, [[total or 0, error] for (total, _), error in zip(found, errors, strict=True)]
    )


def of_result(contestant: Contestant, job: Job, folder: Path) -> Checksum | None:
    """From a run of its own, which is not timed. `None` if that fails."""
    file = folder / "result.parquet"
    try:
        return of_file(file) if contestant.lap(job, folder, PATIENCE_SECONDS, file) else None
    finally:
        file.unlink(missing_ok=True)


def expected(oracle: Contestant, job: Job, folder: Path) -> Checksum:
    """The oracle's checksum, which is computed once and kept in `folder`."""
    kept = folder / f"{hashlib.sha256(repr((oracle, job)).encode()).hexdigest()[:16]}.json"
    if not kept.exists():
        if (checksum := of_result(oracle, job, folder)) is None:
            raise SystemExit(f"{oracle} gives no result for {job.name}, so it cannot be checked")
        kept.write_text(json.dumps(asdict(checksum)))
    return Checksum(**json.loads(kept.read_text()))
