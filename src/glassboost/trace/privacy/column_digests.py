"""Digests that let a diff find a changed column, without a digest of any single column.

A column such as an age can be guessed from its counts, and its own digest would confirm the guess.
So each column gets a digest of all the *other* columns and the labels. If two tables differ in one
column, they agree in that column's digest alone. Even that is stored only if it covers a column
whose values follow no pattern that could be guessed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Bools, Hashes
from glassboost.trace.privacy import FEWEST_ROWS, digests
from glassboost.trace.privacy.columns import read
from glassboost.trace.privacy.rounding import to_digits

# Row numbers, dates and other grids have fewer different gaps between their cuts than this.
_FEWEST_GAPS = 10
# With 2 ** this many possible rows, a table cannot be guessed from the counts of its columns.
_FEWEST_BITS_A_ROW = 64


class ColumnDigests:
    """`profiles` and `roles` describe the training set. A digest of 0 is withheld."""

    def __init__(self, profiles: pa.Table, roles: Sequence[dict[str, Any]], cuts: Cuts) -> None:
        labels = [row for row in roles if row["role"].startswith("label")]
        self._labels = np.array([row["digest"] for row in labels], np.uint64)
        is_irregular = _irregular_features(profiles, cuts)
        n_irregular = is_irregular.sum() + sum(map(_is_irregular_label, labels))
        n_bits = np.log2(np.maximum(read(profiles, "n_distinct"), 1)).sum()
        self.shows_features = bool(is_irregular.any() or n_bits >= _FEWEST_BITS_A_ROW)
        is_shown = (n_irregular > is_irregular) & (cuts.n_features > 1)

        values = digests.of_rows(read(profiles, "digest"))
        pairs = digests.of_rows(values, read(profiles, "paired_digest"))
        # Unlike the others, these do not depend on a column's place.
        edges = digests.of_bytes(digests.cuts_as_bytes(cuts))
        self.of_columns = {
            "others_digest": self._with_labels(pairs.sum() - pairs) * is_shown,
            "others_cuts_digest": self._with_labels(edges.sum() - edges) * is_shown,
        }
        self.of_table = {
            "values_digest": self._with_labels(values.sum(keepdims=True)) * (n_irregular > 0),
            "all_cuts_digest": self._with_labels(edges.sum(keepdims=True)) * (n_irregular > 0),
        }

    def _with_labels(self, sums: Hashes) -> Hashes:
        return digests.of_rows(sums, np.full(len(sums), self._labels.sum()))


def _is_mostly_distinct(n_distinct: Any, n_sampled: Any) -> Any:
    """Otherwise the values may come from a public list, such as postal codes."""
    return n_distinct >= np.clip(n_sampled // 2, FEWEST_ROWS, 10_000)


def _irregular_features(profiles: pa.Table, cuts: Cuts) -> Bools:
    found = _is_mostly_distinct(read(profiles, "n_distinct"), read(profiles, "n_sampled"))
    found &= ~cuts.is_categorical
    for at in np.flatnonzero(found):
        # The last cut lies beyond the values.
        gaps = np.diff(cuts.values[cuts.offsets[at] : cuts.offsets[at + 1] - 1].astype(np.float64))
        found[at] = len(np.unique(to_digits(gaps, 2))) >= _FEWEST_GAPS
    return np.asarray(found)


def _is_irregular_label(row: dict[str, Any]) -> bool:
    """Evenly spaced values have their mean halfway between their extremes."""
    is_uneven = abs(2 * row["mean"] - row["min"] - row["max"]) > 1e-5 * (row["max"] - row["min"])
    return bool(is_uneven and _is_mostly_distinct(row["n_distinct"], row["n_sampled"]))
