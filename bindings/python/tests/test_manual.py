"""Runs the examples in the README and in docs/, so that they cannot go stale.

A block runs if its fence says `sh run`, `sql run` or `python run`. A page's blocks run in order in
one new folder, which holds the sample files below. Its SQL blocks are one script, which runs last
and sees those files as the tables t, sales and logs.
"""

import datetime as dt
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parents[3]
BLOCK = re.compile(r"^ *```(\w+) run\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
ALL_PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
PAGES = [page for page in ALL_PAGES if BLOCK.search(page.read_text())]


def write_samples() -> None:
    start = dt.datetime(2025, 1, 1)
    ticks = [
        {
            "id": i,
            "ts": start + dt.timedelta(seconds=i * 37 % 2000),
            "k": i % 5,
            "v": i % 97 / 4,
            "s": f"s{i % 11}",
        }
        for i in range(2000)
    ]
    pq.write_table(pa.Table.from_pylist(ticks), "ticks.parquet")
    os.mkdir("ticks")
    pq.write_table(pa.Table.from_pylist(ticks), "ticks/part-0.parquet")

    regions = ["north", "west", "south"]
    sales = [
        f"{start.date() + dt.timedelta(days=i)},{regions[i % 3]},p{i % 4},{i % 9},{i % 7}.5\n"
        for i in range(200)
    ]
    Path("sales.csv").write_text("day,region,product,units,price\n" + "".join(sales))

    os.mkdir("logs")
    for name, level in [("a", "info"), ("b", "error")]:
        lines = [{"at": f"2025-01-01T00:00:{i:02}", "level": level, "message": f"m{i}"} for i in range(20)]
        Path(f"logs/{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def run(command: list[str], example: str) -> None:
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, f"{example}\n{ended.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(
    page: Path, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> None:
    command = tmp_path_factory.mktemp("bin") / "spillring"
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m spillring "$@"\n')
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(command.parent), prepend=os.pathsep)
    write_samples()

    statements = []
    for language, indented in BLOCK.findall(page.read_text()):
        example = textwrap.dedent(indented)
        if language == "sql":
            statements.append(example)
        else:
            run([*{"sh": ["bash", "-e"], "python": [sys.executable]}[language], "-c", example], example)
    if statements:
        script = "\n;\n".join(statements)
        tables = ["-t", "t=ticks.parquet", "-t", "sales.csv", "-t", "logs"]
        run(["spillring", "sql", *tables, "--format", "none", script], script)


def test_the_readme_has_examples_that_run() -> None:
    assert ROOT / "README.md" in PAGES


def prose(page: Path) -> str:
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page: Path) -> list[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_between_pages_lead_somewhere() -> None:
    broken = []
    for page in ALL_PAGES:
        text = re.sub(r"`[^`\n]*`", "", prose(page))
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page() -> None:
    readme = (ROOT / "README.md").read_text()
    pages = [str(page.relative_to(ROOT)) for page in ALL_PAGES]
    assert [page for page in pages if f"]({page})" not in readme] == ["README.md"]
