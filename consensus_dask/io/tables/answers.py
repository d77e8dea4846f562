"""Labels that come as a row for each answer: in a long table, or in a file for each clustering."""

import logging
from dataclasses import replace
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from consensus_dask.core.words import listed
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.tables import Matrix, TableSource, read_matrix

MAX_CELLS = 2**31  # items × members, of which each takes a byte or two
log = logging.getLogger(__name__)


def pivot_answers(item: pd.Series[Any], expert: pd.Series[Any], label: pd.Series[Any]) -> pd.DataFrame:
    """Return a table of items × experts. Raise if an answer lacks its item or its expert, or contradicts another."""
    (row, items), (column, experts) = (pd.factorize(each.mask(each.astype(str) == "")) for each in (item, expert))
    # As in a manifest, a name is the same whatever its case.
    same, _ = pd.factorize(np.array([normalize("NFKC", str(name)).casefold() for name in experts], object))
    column, experts = np.append(same, -1)[column], experts[np.unique(same, return_index=True)[1]]
    code, labels = pd.factorize(label)
    if (is_orphan := (code >= 0) & (np.minimum(row, column) < 0)).any():
        at = int(is_orphan.argmax())
        raise InputError(f"row {at + 1:,} has a label, but no {item.name if row[at] < 0 else expert.name}")
    if len(items) * len(experts) > MAX_CELLS:
        raise InputError(f"{len(items):,} items × {len(experts):,} members are more than {MAX_CELLS:,} cells")
    table = np.full((len(experts), len(items)), -1, np.min_scalar_type(-1 - len(labels)))
    given = code >= 0
    table[column[given], row[given]] = code[given]
    if (is_contradicted := given & (table[column, row] != code)).any():
        at = int(is_contradicted.argmax())
        raise InputError(f"{expert.iloc[at]} gives the item {item.iloc[at]!r} several labels: keep one of those rows")
    kind = pd.CategoricalDtype(pd.Index(labels.tolist(), dtype="object"))
    members = {
        name: pd.Categorical.from_codes(codes, dtype=kind) for name, codes in zip(experts.tolist(), table, strict=True)
    }
    return pd.DataFrame(members, pd.Index(items, name=item.name))


def read_members(source: TableSource, urls: dict[str, str]) -> Matrix:
    """Return the labels of a file for each member, joined by item. `urls` has the files by the members' names."""
    answers, members_by_roles = [], dict[str, list[str]]()
    for name, url in urls.items():
        values, ids, note, *_ = read_matrix(replace(source, source=url, is_one_member=True))
        if not isinstance(values, pd.DataFrame) or ids is None or values.shape[1] != 1:
            raise InputError(f"{url} must have a column of items and one of groups; --id and --key name them. {note}")
        label = values.iloc[:, 0].astype(object).to_numpy()
        rows = pd.DataFrame(
            {"item": ids[:].to_flat_index().astype(str), "member": name, "label": label}
        ).drop_duplicates()
        if 0 < (in_doubt := rows["item"].duplicated(keep=False)).mean() < 0.5:  # with more, it is no clustering
            items = listed(rows["item"][in_doubt].unique().tolist(), 3)
            log.warning("%s puts some items in several groups, so it has no vote on them: %s", url, items)
            rows.loc[in_doubt, "label"] = None
        answers.append(rows)
        members_by_roles.setdefault(note, []).append(name)
    with files.blaming(source.source):
        table = pivot_answers(*(column for _, column in pd.concat(answers, ignore_index=True).items()))
    shares_none = table[table.count(axis=1) > 1].count() == 0
    if len(urls) > 1 and shares_none.any():
        log.warning(
            "No other file has any item of %s. Do they name them alike?", listed(table.columns[shares_none].tolist())
        )
    note = " ".join(f"In {listed(names)}: {roles}" for roles, names in members_by_roles.items())
    return Matrix(table.reset_index(drop=True), table.index, note, members_in="columns")
