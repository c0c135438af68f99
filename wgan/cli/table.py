"""Formats a table, whose first row is its header, for a terminal, a Markdown page or LaTeX."""

import html
import re
from collections.abc import Callable, Sequence

Cells = Sequence[Sequence[str]]

# An underscore between two letters or digits starts no emphasis.
MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
LATEX_SPECIALS = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r'\texttt{"}',
        "±": r"$\pm$",
    }
)


def as_text(cells: Cells, notes: Sequence[str] = ()) -> str:
    lines = ["  ".join(row).rstrip() for row in _aligned(cells, _printable)]
    return "\n".join([*lines, *([""] if notes else []), *map(_printable, notes)])


def as_markdown(cells: Cells, notes: Sequence[str]) -> str:
    header, *rows = _aligned(cells, _escape_markdown)
    lines = [f"| {' | '.join(row)} |" for row in (header, ["-" * len(c) for c in header], *rows)]
    return "\n".join([*lines, *(f"\n{_escape_markdown(note)}" for note in notes)])


def as_latex(cells: Cells, notes: Sequence[str]) -> str:
    """Return a tabular that needs no package. The notes become comments."""
    header, *rows = (" & ".join(row) + r" \\" for row in _aligned(cells, _escape_latex))
    begin, rule = rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}", r"\hline"
    comments = [f"% {_printable(note)}" for note in notes]
    return "\n".join([begin, rule, header, rule, *rows, rule, r"\end{tabular}", *comments])


FORMATS = {"text": as_text, "markdown": as_markdown, "latex": as_latex}


def number_text(value: float) -> str:
    """Format with four digits, but without an exponent for the large distances of early models."""
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _aligned(cells: Cells, escape: Callable[[str], str]) -> list[list[str]]:
    escaped = [list(map(escape, row)) for row in cells]
    widths = [max(map(len, column)) for column in zip(*escaped, strict=True)]
    return [list(map(str.ljust, row, widths)) for row in escaped]


def _printable(text: str) -> str:
    """Spell out line breaks and other control characters."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _escape_markdown(text: str) -> str:
    return html.escape(MARKDOWN_SPECIALS.sub(r"\\\g<0>", _printable(text)), quote=False)


def _escape_latex(text: str) -> str:
    # Two hyphens would be set as one dash.
    return re.sub("-(?=-)", "-{}", _printable(text).translate(LATEX_SPECIALS))
