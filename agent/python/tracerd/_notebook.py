"""Shows a capture's summary under its cell. Imported only inside IPython."""

from __future__ import annotations

import html
import json
import linecache
import re
import sys
from typing import Any

from tracerd import _tracectl

_ROWS = 10
_FIGURES = (("Self ms", "self_us"), ("Total ms", "total_us"), ("GPU ms", "device_us"))


def _shell() -> Any:
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None


def _describe_line(name: str) -> list[str]:
    """A cell's code has a made-up file name. Give the cell's number instead, and the code."""
    path, _, number = name.rpartition(":")
    code = linecache.getline(path, int(number)).strip()
    name_cell = getattr(getattr(_shell(), "compile", None), "format_code_name", None)
    if name_cell and (cell := name_cell(path)):
        return [f"{cell[1]}, line {number}", code]
    if cell := re.fullmatch(r"<ipython-input-(\d+)-\w+>", path):
        return [f"In[{cell[1]}], line {number}", code]
    return [name, code]


def _table(titles: list[str], rows: list[dict[str, Any]]) -> list[list[str]]:
    figures = [(title, key) for title, key in _FIGURES if any(row[key] for row in rows)]
    return [[*titles, "Count", *(title for title, _ in figures)]] + [
        [
            *(_describe_line(row["name"]) if row["kind"] == "line" else [row["name"]]),
            f"{row['count']:,}",
            *(f"{row[key] / 1000:,.3f}" for _, key in figures),
        ]
        for row in rows[:_ROWS]
    ]


def _html_row(tag: str, cells: list[str], labels: int) -> str:
    # The class keeps MathJax from reading a name with dollar signs as a formula.
    return "<tr>{}</tr>".format(
        "".join(
            f'<{tag} class="tex2jax_ignore mathjax_ignore" '
            f'style="text-align: {"left" if column < labels else "right"}">'
            f"{html.escape(text)}</{tag}>"
            for column, text in enumerate(cells)
        )
    )


def _html_table(table: list[list[str]]) -> str:
    labels = table[0].index("Count")
    body = "".join(_html_row("td", row, labels) for row in table[1:])
    return f"<table><thead>{_html_row('th', table[0], labels)}</thead><tbody>{body}</tbody></table>"


def _text_table(table: list[list[str]]) -> str:
    printable = [
        [cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in table
    ]
    widths = [max(map(len, column)) for column in zip(*printable, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in printable)


def summarize(path: str) -> dict[str, str]:
    """The summary in each of the forms that IPython can show."""
    by_op, by_line = (
        json.loads(_tracectl.run("summary", "--json", "--by", by, "--", path, quiet=True))
        for by in ("op", "line")
    )
    title = f"{by_op['events']:,} events, {by_op['lost']:,} lost, in {path}"
    tables = [
        _table(titles, summary["rows"])
        for titles, summary in ((["Op or span"], by_op), (["Line", "Code"], by_line))
        if summary["rows"]
    ]
    return {
        "text/plain": "\n\n".join([title, *map(_text_table, tables)]),
        "text/html": f"<p>{html.escape(title)}</p>{''.join(map(_html_table, tables))}",
    }


def show(path: str) -> None:
    if _shell() is None:
        return
    try:
        summary = summarize(path)
    except RuntimeError:
        return  # It was saved in a format that tracectl only writes.
    sys.modules["IPython"].display.display(summary, raw=True)
