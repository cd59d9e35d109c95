"""The package's exceptions."""


class Error(Exception):
    """Any failure of spillring."""

    __module__ = "spillring"


class UsageError(Error):
    """An argument or a setting is wrong, or the connection is closed."""

    __module__ = "spillring"


class QueryError(Error):
    """A statement, an input or an output failed."""

    __module__ = "spillring"
