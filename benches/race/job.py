"""A query and the files that it reads, as every engine gets them."""

from dataclasses import dataclass

THREADS = 2


@dataclass(frozen=True)
class Job:
    name: str
    sql: str
    # The path of each table's file, by its name.
    tables: dict[str, str]
