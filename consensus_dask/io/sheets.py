"""Tables of results as CSV or Parquet files."""

import re

import pandas as pd

FORMULA = re.compile(r"^(?![-+]?\d+(\.\d+)?$)(?=[-+=@\t\r])")


def encoded_table(table: pd.DataFrame, suffix: str) -> bytes:
    """In a CSV, text that a spreadsheet would run as a formula gets an apostrophe before it."""
    table = table.reset_index(allow_duplicates=True)
    if suffix == ".parquet":
        return table.to_parquet(index=False)
    for place, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biuf":
            table.isetitem(place, [_as_text(cell) for cell in table.iloc[:, place].fillna("")])
    return table.rename(columns=_as_text).to_csv(index=False).encode(errors="replace")


def _as_text(cell: object) -> str:
    return FORMULA.sub("'", str(cell))
