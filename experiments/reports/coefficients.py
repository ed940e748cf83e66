"""Shows the coefficients of a table's model as text."""

from typing import Any

from .. import tables

MOST_SHOWN = 30
FORMS = {"weight": ".6g", "standard_error": ".6g", "z": ".2f", "p_value": ".2g"}


def coefficients_text(model: Any, most: int | None = None) -> str:
    """Returns the table of all the coefficients, or else of the largest."""
    rows = []
    for row in model.coefficient_rows(most or MOST_SHOWN):
        shown = {k: "" if row[k] is None else format(row[k], form) for k, form in FORMS.items()}
        if row["reference"]:
            shown["weight"] = "0 (reference)"
        rows.append({"name": row["name"], "template": row["template"], **shown})
    filled = [column for column in rows[0] if any(row[column] for row in rows)]
    table = tables.as_text([{k: row[k] for k in filled} for row in rows], ["template"])
    if len(rows) < len(model.weights):
        return f"The largest {len(rows):,} of {len(model.weights):,} weights:\n{table}"
    return table
