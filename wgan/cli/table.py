"""Tables with aligned columns, for the commands that print a report."""

from collections.abc import Sequence


def print_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[number_text(v) if isinstance(v, float) else str(v) for v in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def number_text(value: float) -> str:
    """Format with four digits, but without an exponent for the large distances of early models."""
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
