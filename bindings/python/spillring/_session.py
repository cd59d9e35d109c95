"""The engine's session, which a connection shares with its results."""

from __future__ import annotations

import json
import os
from typing import Any

from . import _native
from ._errors import UsageError
from ._progress import ProgressLine, is_watched

# glibc keeps twice the largest buffer that was ever freed. Until one of this size has been, it
# returns each batch's memory to the system, and the next batch pays for the page faults.
WARM_UP_BYTES = 3 << 20


class Session:
    def __init__(self, flags: list[str], threads: int | None, progress: bool | None) -> None:
        bytes(WARM_UP_BYTES)
        self._handle: _native._Session | None = _native.connect(flags, threads)
        self._process = os.getpid()
        self._progress = progress

    @property
    def handle(self) -> _native._Session:
        handle = self._handle
        if handle is None:
            raise UsageError("the connection is closed")
        if os.getpid() != self._process:
            raise UsageError("a connection does not survive a fork: connect again in the child process")
        return handle

    def close(self) -> None:
        self._handle = None

    def stats(self) -> dict[str, Any]:
        return _stats(self.handle)

    def display(self) -> ProgressLine | None:
        """The progress line for one call, if progress is shown."""
        handle = self.handle
        shown = is_watched() if self._progress is None else self._progress
        return ProgressLine(lambda: _stats(handle)) if shown else None


def _stats(handle: _native._Session) -> dict[str, Any]:
    stats: dict[str, Any] = json.loads(_native.stats_json(handle))
    return stats
