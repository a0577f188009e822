"""How a value is written in a table."""


def cell_text(cell: object) -> str:
    """A dash for None, and four digits of a float."""
    return "-" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell)
