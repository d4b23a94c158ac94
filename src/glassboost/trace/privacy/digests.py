"""Digests that cannot be inverted, subtracted from each other, or guessed one value at a time.

The digests of other traces are sums of an invertible hash. Here each passes through BLAKE2b, keyed
with digests of the whole training set, which are not stored. `column_digests` has the exceptions.
"""

import hashlib
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Hashes


def key_of(dataset: Any) -> bytes:
    """Return the key of the training set with this DATASET_PROFILE. Row order does not count."""
    return np.array([dataset["row_digest"], dataset["feature_digest"]], "<u8").tobytes()


def of_bytes(messages: Iterable[bytes], key: bytes = b"") -> Hashes:
    hashes = (hashlib.blake2b(message, digest_size=8, key=key).digest() for message in messages)
    return np.frombuffer(b"".join(hashes), "<u8").copy()


def cuts_as_bytes(cuts: Cuts) -> list[bytes]:
    values = cuts.values.astype("<f4")
    return [values[start:stop].tobytes() for start, stop in pairwise(cuts.offsets.tolist())]


def of_cuts(cuts: Cuts, key: bytes) -> Hashes:
    """Digest each feature's cuts. Its number is hashed in, so that equal cuts do not show."""
    return of_bytes((b"%d:%b" % pair for pair in enumerate(cuts_as_bytes(cuts))), key)


def of_rows(*columns: Any, key: bytes = b"") -> Hashes:
    """Return a digest of each row of `columns`, which are (rows,) or (rows, width)."""
    parts = []
    for column in map(np.asarray, columns):
        # All zeros and all NaNs have the same bits.
        is_float = column.dtype.kind == "f"
        wide = np.where(column == column, column + 0.0, np.nan) if is_float else column
        wide = wide.astype("<f8" if is_float else "<u8").view("<u8")
        parts.append(wide if wide.ndim == 2 else wide[:, None])
    return of_bytes((row.tobytes() for row in np.hstack(parts)), key)
