"""LIBSVM text: lines of `label[:weight] [qid:N] index:value ... [# comment]`."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from glassboost.data.blocks import offsets_of
from glassboost.data.limits import MAX_COLUMNS
from glassboost.data.text import Tokens, read_lines
from glassboost.foundation.arrays import Doubles, Longs
from glassboost.foundation.errors import GlassboostError


class LibsvmRows(NamedTuple):
    """`features` is a float64 SciPy CSR array, as wide as its largest index needs."""

    features: Any
    label: Doubles
    weight: Doubles | None
    qid: Longs | None


def read_libsvm(path: str | os.PathLike[str], indexing_mode: int = 0) -> LibsvmRows:
    """Read a whole file, plain or gzipped.

    indexing_mode : 0 takes indices as written, 1 subtracts one, and -1 does so if none is 0
    """
    chunks = list(libsvm_chunks(path, first_index=int(indexing_mode > 0)))
    if not chunks:
        raise GlassboostError(f"{path} holds no rows.")
    n_columns = max(chunk.features.shape[1] for chunk in chunks)
    for chunk in chunks:
        chunk.features.resize((len(chunk.label), n_columns))
    features = sparse.vstack([chunk.features for chunk in chunks], format="csr")
    if indexing_mode < 0 and features.nnz and features.indices.min() > 0:
        features = features[:, 1:]
    fields = zip(*(chunk[1:] for chunk in chunks), strict=True)
    label, weight, qid = (None if parts[0] is None else np.concatenate(parts) for parts in fields)
    return LibsvmRows(features, np.asarray(label), weight, qid)


def libsvm_chunks(path: str | os.PathLike[str], first_index: int = 0) -> Iterator[LibsvmRows]:
    """Yield the rows a few megabytes at a time. The first row says if there are weights or qid."""
    optional: dict[str, bool] = {}
    for lines in read_lines(path):
        bare = pc.list_element(pc.split_pattern(lines.text, "#", max_splits=1), 0)
        lines = lines.holding(pc.ascii_trim_whitespace(bare))
        lines = lines.where(np.asarray(pc.binary_length(lines.text)) > 0)
        if len(lines.text):
            yield _parse(lines, first_index, optional)


def _parse(lines: Tokens, first_index: int, optional: dict[str, bool]) -> LibsvmRows:
    def on_all_or_none(field: str, present: Any) -> bool:
        expected = optional.setdefault(field, bool(present[0]))
        fault = f"lacks the {field} that" if expected else f"has a {field}, unlike what"
        lines.refuse(present != expected, f"{fault} the first row has")
        return expected

    words, n_words = lines.flattened(pc.ascii_split_whitespace(lines.text))
    is_head = np.zeros(len(words.text), bool)
    is_head[offsets_of(n_words)[:-1]] = True
    is_qid = np.asarray(pc.starts_with(words.text, "qid:")) & np.roll(is_head, 1) & ~is_head

    heads, weight, qid = words.where(is_head), None, None
    if on_all_or_none("weight", np.asarray(pc.match_substring(heads.text, ":"))):
        heads, weights = _halves(heads, "label:weight")
        weight = _finite(weights, "weight")
        weights.refuse(weight < 0, "is a negative weight")
    label = _finite(heads, "label")
    if has_qid := on_all_or_none("qid", np.roll(is_qid, -1)[is_head]):
        qid = _halves(words.where(is_qid), "qid:N")[1].numbers(np.int64, "is not a whole qid")

    indices, values = _halves(words.where(~is_head & ~is_qid), "index:value")
    columns = indices.numbers(np.int64, "is not a feature index") - first_index
    indices.refuse(
        (columns < 0) | (columns >= MAX_COLUMNS),
        f"is not a feature index from {first_index} to {MAX_COLUMNS - 1 + first_index:,}",
    )
    numbers = values.numbers(np.float64, "is not a number")
    values.refuse_infinite(numbers)
    features = sparse.csr_array(
        (numbers.copy(), columns.astype(np.int32), offsets_of(n_words - 1 - has_qid)),
        shape=(len(label), columns.max(initial=-1) + 1),
    )
    return LibsvmRows(features, label, weight, qid)


def _halves(pairs: Tokens, form: str) -> tuple[Tokens, Tokens]:
    parts = pc.split_pattern(pairs.text, ":")
    pairs.refuse(np.asarray(pc.list_value_length(parts)) != 2, f"is not of the form {form}")
    return pairs.holding(pc.list_element(parts, 0)), pairs.holding(pc.list_element(parts, 1))


def _finite(tokens: Tokens, field: str) -> Doubles:
    values = tokens.numbers(np.float64, f"is not a numeric {field}")
    tokens.refuse(np.isnan(values), f"is not a numeric {field}")
    tokens.refuse_infinite(values)
    return values
