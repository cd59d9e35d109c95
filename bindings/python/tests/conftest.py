import os
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import spillring


@pytest.fixture(autouse=True)
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Each test runs in an empty folder, and the processes that it starts find this package."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(spillring.__file__).parents[1]), prepend=os.pathsep)
    return tmp_path


@pytest.fixture
def con() -> Iterator[spillring.Connection]:
    with spillring.connect(memory_limit="32MiB") as connection:
        yield connection


@pytest.fixture
def python() -> Callable[[str], str]:
    """Runs a script in a new interpreter, checks that it ends well, and returns what it printed."""

    def run(script: str) -> str:
        command = [sys.executable, "-c", textwrap.dedent(script)]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    return run
