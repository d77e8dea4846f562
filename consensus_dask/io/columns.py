"""Which columns of a file's table are ids and which are values, and the rows and cells that are neither."""

import re
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from consensus_dask.ensemble.table import ENOUGH_ROWS, LOOKED_AT, id_columns, is_id_heading
from consensus_dask.errors import InputError

LISTED, FEW_WORDS, LEAST_COUNTED = 12, 0.1, 8
SUMMARY = re.compile(r"(grand )?totals?:?|sum|mean|average", re.IGNORECASE)
MISWRITTEN = r"\([\d.,]+\)|[\d.,]+-|#[A-Z/0]+[!?]"  # negative numbers as accountants write them; spreadsheets' errors


def id_places(frame: pd.DataFrame, features: bool, named: str | None, key: tuple[str, ...]) -> list[int]:
    """The columns that name the items, the chosen one first. A file's first column may, whatever its heading."""
    head = frame.iloc[:LOOKED_AT].dropna(how="all")
    places = [] if features else id_columns(head)
    for place, (name, column) in enumerate(head.items()):
        leading = place < head.shape[1] - 1 and (place == 0 or (place == 1 and head.columns[0] == ""))
        if place in places or not (leading or is_id_heading(name, True)):
            continue
        numbers = _numbers(column)
        words = numbers.isna().mean() > 0.5
        counting = len(column) >= LEAST_COUNTED and numbers.iloc[0] in (0, 1) and (numbers.diff().iloc[1:] == 1).all()
        if (
            name == ""
            or counting
            or (words and leading and column.is_unique)
            or (
                not (numbers % 1 > 0).any()
                and is_id_heading(name, column.is_unique and (words or not features or "id" in str(name).lower()))
            )
        ):
            places.append(place)
    asked = {part for text in key for part in (text, *text.split(","))}
    places = [place for place in places if str(frame.columns[place]) not in asked]
    if named is None:
        return sorted(places)
    if named not in (names := list(map(str, frame.columns))):
        raise InputError(f"it has no column {named!r}, only {listed(names)}")
    return list(dict.fromkeys([names.index(named), *places]))


def check_typed(values: pd.DataFrame, ids: Any) -> None:
    """Refuse what a typed table holds besides its items: a row of totals or units, or a stray word among numbers."""
    if ids is not None and len(ids) and SUMMARY.fullmatch(str(ids[-1])):
        raise InputError(f"its last row, {ids[-1]!r}, looks like a summary and not an item: remove it")
    for name, column in values.items():
        if column.dtype.kind in "biuf":
            continue
        counts = column.value_counts(sort=False)
        words = counts[_numbers(counts.index.to_series()).isna().to_numpy()]
        rare = counts.sum() >= ENOUGH_ROWS and words.sum() <= FEW_WORDS * counts.sum()
        strays = words.index[
            np.asarray(words.index.str.fullmatch(MISWRITTEN), bool) | (rare & (words == 1).to_numpy(bool))
        ]
        if len(strays):
            row = int(column.isin(strays[:1]).to_numpy().argmax()) + 1
            raise InputError(f"the column {name!r} holds {strays[0]!r} in row {row:,}: correct or empty that cell")


def _numbers(column: "pd.Series[Any]") -> "pd.Series[float]":
    return pd.to_numeric(column.astype(object), errors="coerce").astype(float)


def pick_columns(frame: pd.DataFrame, patterns: tuple[str, ...]) -> pd.DataFrame:
    names, chosen = list(map(str, frame.columns)), list[int]()
    for pattern in (part for key in patterns for part in ([key] if key in names else key.split(","))):
        if not (hits := [place for place, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern)]):
            raise InputError(f"no column matches {pattern!r}; there are {listed(names)}")
        chosen += hits
    return frame.iloc[:, list(dict.fromkeys(chosen))]


def listed(names: list[str]) -> str:
    return ", ".join(names[:LISTED]) + (", ..." if len(names) > LISTED else "") or "none"
