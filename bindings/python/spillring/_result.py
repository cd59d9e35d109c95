"""The result of a statement: a plan that runs each time that it is used."""

from __future__ import annotations

from . import _native
from ._arguments import Option, StrPath, location, to_flags
from ._errors import UsageError
from ._preview import ROWS, Preview
from ._session import Session


class Result:
    """The rows of a query, from `Connection.sql`. It holds none: each use runs the query again.

    Pass it to anything that reads Arrow, such as `polars.DataFrame` or `pyarrow.table`.
    """

    __module__ = "spillring"

    def __init__(self, session: Session, query: _native._Query | None) -> None:
        self._session = session
        self._query = query
        self._first_rows: Preview | None = None

    @property
    def columns(self) -> list[str]:
        """The names of the columns. A statement that is not a query has none."""
        return [] if self._query is None else [name for name, _ in _native.columns(self._query)]

    def write(self, path: StrPath, **options: Option) -> int:
        """Writes a file in the format of its extension, and returns the number of rows.

        The file appears only when it is complete. `options` are the command's output flags, such
        as `format="csv"`.
        """
        flags = [f"--output={location(path)}", *to_flags(options)]
        return _native.write(self._session.handle, self._planned(), flags, self._session.display())

    def write_parquet(self, path: StrPath, **options: Option) -> int:
        """Like `write`, as Parquet whatever the extension."""
        return self.write(path, format="parquet", **options)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Starts the query, and waits for its first batch. The protocol lets us ignore the request."""
        return _native.stream(self._session.handle, self._planned(), self._session.display())

    def __repr__(self) -> str:
        return "Result(no columns)" if self._query is None else self._preview().text()

    def _repr_html_(self) -> str:
        return "" if self._query is None else self._preview().html()

    def _planned(self) -> _native._Query:
        if self._query is None:
            raise UsageError("the statement has run, and it is not a query, so it has no rows")
        return self._query

    def _preview(self) -> Preview:
        # A notebook asks for both text and HTML, and the query should run once.
        if self._first_rows is None:
            query = self._planned()
            rows = _native.head(self._session.handle, query, ROWS + 1, self._session.display())
            self._first_rows = Preview(_native.columns(query), rows, _native.is_plan(query))
        return self._first_rows
