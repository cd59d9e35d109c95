"""SQL over files and Arrow streams, inside a memory limit.

>>> import spillring
>>> con = spillring.connect(memory_limit="64MiB")
>>> con.register("t", "ticks/*.parquet")
>>> result = con.sql("select id, max(v) over (order by ts rows 1000 preceding) from t")
>>> result.write_parquet("out.parquet")
"""

from ._connection import Connection, connect
from ._errors import Error, QueryError, UsageError
from ._native import __version__
from ._result import Result

__all__ = ["Connection", "Error", "QueryError", "Result", "UsageError", "__version__", "connect"]
