"""Connections: tables, statements and statistics."""

from __future__ import annotations

import atexit
import functools
import os
from collections.abc import Sized
from typing import Any, Protocol

from . import _native
from ._arguments import Option, Parameters, StrPath, location, to_flags, to_parameters
from ._errors import UsageError
from ._result import Result
from ._session import Session

# The longest that the interpreter's exit waits for a stream that is in the middle of a batch.
EXIT_WAIT_SECONDS = 5


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...  # noqa: ANN401


def connect(
    memory_limit: str | int | None = None,
    *,
    threads: int | None = None,
    spill_dir: StrPath | None = None,
    config: StrPath | None = None,
    progress: bool | None = None,
) -> Connection:
    """Starts an engine with a memory limit of its own.

    Args:
        memory_limit: Bytes, or a size such as "64MiB" or "50%". The default is half of the memory
            that the process may use.
        threads: The most threads that a query computes on. The default is one for each core.
        spill_dir: The folder to spill to. The default is a temporary folder on a disk.
        config: A TOML file of memory and tier settings. The other arguments win over it.
        progress: Whether calls that take over two seconds show progress on standard error. The
            default is to show it in a terminal or a notebook.
    """
    if threads is not None and not (isinstance(threads, int) and 0 < threads < 1 << 32):
        raise UsageError(f"threads must be a positive whole number, not {threads!r}")
    settings: dict[str, Option] = {
        "memory_limit": memory_limit,
        "spill_dir": None if spill_dir is None else location(spill_dir),
        "config": None if config is None else location(config),
    }
    return Connection(Session(to_flags(settings), threads, progress))


class Connection:
    """Tables, and the memory to query them in. Make one with `connect`.

    Several threads may use a connection at once, and their queries share its limit.
    """

    __module__ = "spillring"

    def __init__(self, session: Session) -> None:
        self._session = session

    def register(
        self, name: str, source: StrPath | ArrowStream, *, keep: bool = True, **options: Option
    ) -> None:
        """Makes a table, in place of any other of that name. The name is folded to lower case.

        Args:
            source: A file, a folder or a glob, or anything that has `__arrow_c_stream__`.
            keep: Whether a stream that can be read only once is kept for later scans, within the
                limit and on disk. With `False`, a second scan is an error.
            options: For files, the command's input flags: `delimiter=";"`, `no_header=True`.
        """
        session = self._session.handle
        if not isinstance(name, str) or not name or name != name.strip() or set(name) & set("=/*?"):
            raise UsageError(f"{name!r} cannot be the name of a table")
        if isinstance(source, str | os.PathLike):
            flags = [f"--table={name}={location(source)}", *to_flags(options)]
            _native.register_files(session, flags, self._session.display())
        elif not hasattr(source, "__arrow_c_stream__"):
            kind = type(source).__name__
            raise UsageError(f"a table must be a path or have __arrow_c_stream__, and a {kind} does not")
        elif options:
            raise UsageError(f"{', '.join(options)}: only a table of files takes such options")
        elif isinstance(source, Result) and source._session is self._session:
            _native.register_query(session, name, source._planned())
        else:
            _stop_reading_at_exit()
            # An object that knows its length holds its rows, so it can give them again.
            if isinstance(source, Sized) and not hasattr(source, "__next__"):
                _native.register_collection(session, name, source, len(source))
            else:
                _native.register_stream(session, name, source, bool(keep))

    def sql(self, query: str, parameters: Parameters | None = None) -> Result:
        """Plans a query, which runs when its result is used. Any other statement runs at once.

        Args:
            query: One statement, or several with `;` between them. The result is the last one's.
            parameters: For the last statement, a list for `$1`, `$2`, ... or a dict for `$name`.
        """
        if not isinstance(query, str):
            raise UsageError(f"SQL must be a str, not a {type(query).__name__}")
        session = self._session
        return Result(
            session, _native.sql(session.handle, query, to_parameters(parameters), session.display())
        )

    def stats(self) -> dict[str, Any]:
        """The counters of memory, IO and each tier, under the names that `--stats` gives them."""
        return self._session.stats()

    def close(self) -> None:
        """Refuses further calls. Memory and disk are freed once no result or stream is left."""
        self._session.close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@functools.cache
def _stop_reading_at_exit() -> None:
    atexit.register(_native.stop_reading, EXIT_WAIT_SECONDS)
