"""Prints a Markdown table as it grows, and can put it into the manual."""

from collections.abc import Sequence
from pathlib import Path

from contestant import Lap

PAGE = Path("docs/performance.md")


class Report:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def say(self, line: str = "") -> None:
        self.lines.append(line)
        print(line, flush=True)

    def head(self, *cells: object) -> None:
        self.row(*cells)
        self.row(*["---"] * len(cells))

    def row(self, *cells: object) -> None:
        self.say(f"| {' | '.join(map(str, cells))} |")

    def publish(self, section: str) -> None:
        """Replaces what stands between the page's two comments for `section`."""
        opening, closing = f"<!-- {section} -->\n", f"<!-- /{section} -->\n"
        before, rest = PAGE.read_text().split(opening)
        _, after = rest.split(closing)
        PAGE.write_text("".join([before, opening, *(f"{line}\n" for line in self.lines), closing, after]))


def cells(laps: Sequence[Lap | None]) -> list[str]:
    return [f"{lap.seconds:.2f} / {lap.peak_mib}" if lap else "fails" for lap in laps]
