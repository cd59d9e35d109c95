"""The first rows of a result, as text for a terminal and as HTML for a notebook."""

from html import escape

ROWS = 10
VALUE_CHARACTERS = 48


class Preview:
    def __init__(self, columns: list[tuple[str, str]], rows: list[list[str]], is_plan: bool) -> None:
        """`columns` has names and types. More than `ROWS` rows mean that the result goes on."""
        self._plan = "\n".join(line for row in rows for line in row) if is_plan else None
        self._header = [[_cell(text) for text in line] for line in zip(*columns, strict=True)]
        self._rows = [[_cell(value) for value in row] for row in rows[:ROWS]]
        self._footer = f"first {ROWS} rows" if len(rows) > ROWS else _count(len(rows))

    def text(self) -> str:
        if self._plan is not None:
            return "\n".join(_printable(line) for line in self._plan.splitlines())
        widths = [max(map(len, column)) for column in zip(*self._header, *self._rows, strict=True)]
        lines = [*self._header, ["-" * width for width in widths], *self._rows]
        padded = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([*padded, f"({self._footer})"])

    def html(self) -> str:
        if self._plan is not None:
            return f"<pre>{escape(self._plan)}</pre>"
        head, body = _html_rows("th", self._header), _html_rows("td", self._rows)
        # The classes keep a notebook from typesetting text between dollar signs as mathematics.
        table = (
            f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'
        )
        return f"{table}<small>{self._footer}</small>"


def _count(rows: int) -> str:
    return "1 row" if rows == 1 else f"{rows} rows"


def _cell(text: str) -> str:
    return _printable(text if len(text) <= VALUE_CHARACTERS else text[: VALUE_CHARACTERS - 1] + "…")


def _printable(text: str) -> str:
    """Spells out the characters that would move the cursor, or reverse the text around them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _html_rows(tag: str, rows: list[list[str]]) -> str:
    cells = ("".join(f"<{tag}>{escape(value)}</{tag}>" for value in row) for row in rows)
    return "".join(f"<tr>{row}</tr>" for row in cells)
