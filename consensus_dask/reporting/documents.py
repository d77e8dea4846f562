"""What an export holds besides masks: its tables, the legend of its classes, and an account of how it was made."""

import json
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from consensus_dask.core.words import count, counted
from consensus_dask.errors import InputError
from consensus_dask.io.exports.listing import ExportList
from consensus_dask.io.exports.tables import encode_pieces, encode_table
from consensus_dask.options.formats import EXPORTED_TABLES, TABLE_FORMAT_OF, ZARR_MASKS, suffix_of
from consensus_dask.options.methods import FUSE_METHODS
from consensus_dask.segmentation.legend import colour_name
from consensus_dask.store.layout import Store
from consensus_dask.store.mask_results import MaskResults
from consensus_dask.store.results import OrderedMap, Results
from consensus_dask.store.schema import FOUND_OPTIONS, as_settings

if TYPE_CHECKING:
    from consensus_dask.ensemble.consensus import Consensus

PROVENANCE_FILE = "provenance.txt"
Documents = dict[str, Callable[[], bytes | Iterator[bytes]]]
"""For each path within an export's folder, the function that makes the file's content, whole or in pieces."""


def plan_documents(
    results: Results[Any] | Consensus, store: Store, dest: str, table_suffix: str, ordered_map: OrderedMap
) -> tuple[ExportList, Documents]:
    """Return the list that an export to `dest` keeps, and its documents. Raise if there can be no such export."""
    is_one_table = suffix_of(dest) in EXPORTED_TABLES.values()
    if not is_one_table and suffix_of(dest) in TABLE_FORMAT_OF.keys() - ZARR_MASKS.suffixes:
        raise InputError(f"{dest} is named like a table, but only {' and '.join(EXPORTED_TABLES.values())} are written")
    if isinstance(results, Results):
        if not results.finished:
            raise InputError(f"the run that made {store.url} has not finished")
        if is_one_table:
            raise InputError(f"give a folder, not {dest}")
        if results.contents.damaged:
            return ExportList(dest), {}
        return ExportList(dest), _corpus_documents(results, table_suffix, ordered_map)
    if is_one_table:
        folder, _, name = dest.rpartition("/")
        return ExportList(folder, only=name), {name: partial(_labels, results, suffix_of(name))}
    tables = {"experts": results.experts, "clusters": results.named_clusters()}
    if results.evidence is not None:
        tables["by_k"] = results.by_k
    if results.confusion is not None:
        cells = pd.MultiIndex.from_product(
            [results.experts.index, *[results.classes or []] * 2], names=["expert", "name", "given"]
        )
        tables["confusion"] = pd.DataFrame({"share": results.confusion.ravel()}, cells).query("share > 0")
    documents: Documents = {f"labels{table_suffix}": partial(_labels, results, table_suffix)}
    documents |= {name + table_suffix: partial(encode_table, each, table_suffix) for name, each in tables.items()}
    return ExportList(dest), documents


def _labels(consensus: Consensus, suffix: str) -> Iterator[bytes]:
    """Yield the file with a row for each item of a clustering."""
    heading = "item" if consensus.item_ids is None else str(consensus.item_ids.name or "id")
    return encode_pieces((piece.rename_axis(heading) for piece in consensus.items_in_pieces()), suffix)


def _corpus_documents(results: Results[Any], suffix: str, ordered_map: OrderedMap) -> Documents:
    """Return the documents on a corpus, as far as its store's format holds what they need."""
    tables: dict[str, Callable[[], pd.DataFrame | Iterator[pd.DataFrame]]] = {
        "experts": lambda: results.experts,
        "review": lambda: results.images,
        "failures": lambda: pd.DataFrame({"cause": pd.Series(results.failures, dtype=str)}).rename_axis("image"),
    }
    if results.contents.tables.has_counts:
        tables["suspects"] = lambda: results.suspects
        tables["pairs"] = lambda: results.pairs
        tables["objects"] = lambda: map(_with_names_as_text, results.objects_in_pieces(ordered_map))
        if results.options["kind"] != "segments":
            tables["class_scores"] = lambda: results.class_scores
    if isinstance(results, MaskResults) and results.options["kind"] == "classes":
        tables["classes"] = partial(_legend, results)

    def encode(name: str) -> Iterator[bytes]:
        return encode_pieces([table] if isinstance(table := tables[name](), pd.DataFrame) else table, suffix)

    documents: Documents = {name + suffix: partial(encode, name) for name in tables}
    return documents | {PROVENANCE_FILE: lambda: _provenance(results).encode(errors="replace")}


def _with_names_as_text(objects: pd.DataFrame) -> pd.DataFrame:
    """Return the table of objects with each tuple of names, and each set of attributes, as one text."""
    texts = {}
    for name in objects.columns:
        if name.endswith(("_by", "_classes")):
            codes, distinct = pd.factorize(objects[name])
            texts[name] = pd.array(["; ".join(map(str, names)) for names in distinct], "str").take(codes)
        elif name == "attributes":
            texts[name] = pd.array([json.dumps(each) if each else "" for each in objects[name].tolist()], "str")
    return objects.assign(**texts)


def _legend(results: MaskResults) -> pd.DataFrame:
    """Return a row for each value in the masks: its name if it has one, its colour, and how many images have it."""
    options, n_images, colours = results.header.fuse_options, results.scanned.images_by_value, results.scanned.colours
    names = {options.foreground: "foreground", options.background: "background", options.ignore: "not seen"}
    values = sorted({*n_images, *options.class_names, *([] if options.ignore is None else [options.ignore])})
    rows = [
        (
            value,
            names.get(value, options.class_names.get(value, "")),
            colours.get(value) or colour_name(value),
            n_images.get(value),
        )
        for value in values
    ]
    legend = pd.DataFrame(rows, columns=["value", "name", "colour", "images"])
    return legend.astype({"images": "Int64"}).set_index("value")


def _provenance(results: Results[Any]) -> str:
    """Return a paragraph on how a corpus was fused, which can go into a paper, and then its options and papers."""
    header, images = results.header, results.images
    method = FUSE_METHODS[str(header.options["method"])]
    fewest, most = (images["experts"].min(), images["experts"].max()) if len(images) else (0, 0)
    n_masks = fewest if fewest == most else f"{fewest} to {most}"
    inputs_noun = "readings" if method.kind == "objects" else "masks"
    sentences = [
        f"The {method.kind} of {count(len(images), 'image')}, with {n_masks} {inputs_noun} each, were fused",
        f"with consensus-dask {header.version}, by the method '{method.name}' ({method.summary}).",
    ]
    if quorum := header.options.get("quorum"):
        sentences.append(
            f"A quorum, and not the method, decided what to keep: what {quorum} or more of the experts drew, "
            "with none left out as an outlier."
        )
    if n_corrected := int(images["corrected"].sum()):
        sentences.append(f"For {count(n_corrected, 'image')}, a curator's correction replaced the consensus.")
    if results.not_fused:
        sentences.append(f"These were not fused: {counted(results.not_fused)}.")
    if results.failures:
        sentences.append(f"It failed on {count(len(results.failures), 'image')}, for which there is no mask.")
    inputs = {
        name: ", ".join(value) if isinstance(value, list) else value
        for name, value in as_settings(header.inputs).items()
    }
    experts = {"experts": ", ".join(map(str, results.experts.index))} if results.pooled else {}
    unused = (*FOUND_OPTIONS, *["background"] * (method.kind == "objects"))
    options = {name: value for name, value in header.options.items() if name not in unused}
    sections = {
        "Inputs": [f"{name}: {value}" for name, value in (inputs | experts).items() if value],
        "Options": [f"{name}: {value}" for name, value in options.items() if value is not None or name == "background"],
        "Papers": list(method.papers),
    }
    lists = ["\n".join([title, *(f"- {line}" for line in lines)]) for title, lines in sections.items() if lines]
    return "\n\n".join([textwrap.fill(" ".join(sentences), 100), *lists]) + "\n"
