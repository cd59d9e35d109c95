"""A line on standard error that shows how far a slow call has come."""

import sys
import time
from collections.abc import Callable
from typing import Any

DELAY_SECONDS = 2.0
INTERVAL_SECONDS = 0.25
MIB = 1 << 20


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook, and not a log."""
    stream = sys.stderr
    return stream is not None and (stream.isatty() or type(stream).__module__.startswith("ipykernel"))


class ProgressLine:
    def __init__(self, stats: Callable[[], dict[str, Any]]) -> None:
        self._stats = stats
        self._start = time.monotonic()
        self._due = self._start + DELAY_SECONDS
        self._width = 0

    def update(self, rows: tuple[int, int | None, int] | None) -> None:
        """`rows` is those read, those expected and those returned, once the query has started."""
        now = time.monotonic()
        if now < self._due:
            return
        self._due = now + INTERVAL_SECONDS
        stats = self._stats()
        parts = [f"{now - self._start:.0f} s"]
        if rows is not None:
            read, expected, returned = rows
            share = f" ({min(100, 100 * read // expected)}%)" if expected else ""
            parts.append(f"rows {read:,} in{share}, {returned:,} out")
            if read == 0 and stats["memory"]["queued_queries"]:
                parts.append("waiting for other queries' memory")
        parts.append(f"memory {stats['memory']['used_bytes'] // MIB:,} MiB")
        parts.append(f"on disk {sum(tier['used_bytes'] for tier in stats['tiers']) // MIB:,} MiB")
        line = " | ".join(parts).ljust(self._width)
        self._width = len(line)
        print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)
            self._width = 0

    # A consumer may release a stream before its end.
    __del__ = clear
