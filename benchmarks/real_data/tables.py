"""Markdown tables of the cases' figures, with the mean and the spread over the runs."""

import numpy as np

from benchmarks.markdown import table


def sections(results):
    """A table for each name in `results`, each of which is {name: {row: {column: figure}}}."""
    gathered = {}
    for result in results:
        for name, rows in result.items():
            for row, figures in rows.items():
                cells = gathered.setdefault(name, {}).setdefault(row, {})
                for column, figure in figures.items():
                    cells.setdefault(column, []).append(figure)
    return {name: _table(rows) for name, rows in gathered.items()}


def _table(rows):
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    lines = [
        [row, *(_cell(column, cells.get(column, [])) for column in columns)]
        for row, cells in rows.items()
    ]
    return table(["", *columns], lines)


def _cell(column, figures):
    if not figures:
        return "–"
    if column.startswith("Largest"):
        return f"{max(figures):.1e}"
    scale, digits = (100, 1) if column.endswith("%") else (1, 3)
    values = scale * np.array(figures)
    spread = f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}"
