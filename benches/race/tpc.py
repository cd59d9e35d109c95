"""The tables and queries of TPC-H and TPC-DS.

DuckDB's extensions supply the queries and TPC-DS's rows, and `tpchgen-cli` supplies TPC-H's. The
extensions are packaged for another version of DuckDB than the race's, so this file runs itself in an
environment of its own.
"""

import re
import subprocess
import sys
import venv
from pathlib import Path

from job import Job


def ensure(folder: Path, benchmark: str, scale: str) -> Path:
    """A folder with a Parquet file for each table and `qN.sql` for each query."""
    data, environment = folder / f"{benchmark}-{scale}", folder / "generators"
    if not data.exists():
        venv.create(environment, with_pip=True)
        python, requirements = environment / "bin/python", Path(__file__).with_name("generators.txt")
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
        draft = data.with_name(f"{data.name}-draft")
        draft.mkdir(exist_ok=True)
        subprocess.run([python, "-B", __file__, benchmark, scale, draft], check=True)
        draft.rename(data)
    return data


def jobs(data: Path) -> list[Job]:
    """Each query, with the tables that it names."""
    files = {file.stem: str(file) for file in sorted(data.glob("*.parquet"))}
    found = []
    for query in sorted(data.glob("q*.sql"), key=lambda file: (len(file.stem), file.stem)):
        sql = query.read_text()
        words = set(re.findall(r"\w+", sql.lower()))
        found.append(Job(query.stem, sql, {name: file for name, file in files.items() if name in words}))
    return found


def generate(benchmark: str, scale: str, folder: str) -> None:
    import duckdb
    import duckdb_extensions

    duckdb_extensions.import_extension(benchmark)
    duckdb.load_extension(benchmark)
    for number, sql in duckdb.table_function(f"{benchmark}_queries").fetchall():
        Path(folder, f"q{number}.sql").write_text(sql.rstrip("; \n"))
    if benchmark == "tpcds":
        duckdb.execute("call dsdgen(sf = ?)", [float(scale)])
        for (name,) in duckdb.sql("select table_name from duckdb_tables()").fetchall():
            duckdb.table(name).write_parquet(f"{folder}/{name}.parquet")
    else:
        tpchgen = Path(sys.executable).parent / "tpchgen-cli"
        subprocess.run([tpchgen, "parquet", f"--scale-factor={scale}", f"--output-dir={folder}"], check=True)


if __name__ == "__main__":
    generate(*sys.argv[1:])
