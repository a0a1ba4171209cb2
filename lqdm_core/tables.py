"""Plain-text tables."""


def table(rows: list[list[str]]) -> str:
    """Returns aligned lines: the first column to the left, and the others to the right."""
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([first.ljust(first_width), *map(str.rjust, others, widths)])
        for first, *others in rows
    ]
    return "\n".join(lines)
