"""The payloads of a tree's events, in the forms that cost the tree builder least.

The records that observers read hold text, tuples and vectors, so they take far longer to make than
a small tree takes to grow. A recorder needs only their columns, for many trees at once.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Floats, Hashes, Ints, Records


class PackedRecords(NamedTuple):
    """Stands for records of `dtype`.

    numbers : (records,). A field of text is a place in `words`, and `categories` is a count.
    vectors : (records, fields, outputs), the fields that `numbers` lacks, in their order
    codes : the codes of all the records' `categories`, one record after another
    category_names : by feature, in the order of the codes. A feature of plain codes has none.
    """

    dtype: np.dtype[Any]
    numbers: Records
    vectors: Doubles
    codes: Ints
    words: Sequence[str]
    category_names: Mapping[int, Sequence[str | int]]

    @classmethod
    def joined(cls, parts: Sequence["PackedRecords"]) -> "PackedRecords":
        return parts[0]._replace(
            numbers=joined_records([part.numbers for part in parts]),
            vectors=np.concatenate([part.vectors for part in parts]),
            codes=np.concatenate([part.codes for part in parts]),
            words=max((part.words for part in parts), key=len),  # A longer list extends the others.
        )

    def fields(self) -> Iterator[tuple[str, Array]]:
        """Yield each field of `dtype` with its values, which for text and tuples are packed."""
        vectors = iter(self.vectors.swapaxes(0, 1))
        for name in self.dtype.names or ():
            if name in (self.numbers.dtype.names or ()):
                yield name, self.numbers[name]
            else:
                kind = self.dtype[name]
                yield name, next(vectors).astype(kind.base).reshape(-1, *kind.shape)

    def category(self, feature: int, code: int) -> str | int:
        names = self.category_names.get(feature)
        return names[code] if names else code

    def unpacked(self) -> Records:
        records = np.zeros(len(self.numbers), self.dtype)
        for name, values in self.fields():
            if name != "categories":
                is_text = self.dtype[name].kind == "U"
                records[name] = np.array(self.words)[values] if is_text else values
        categories, codes = records["categories"], iter(self.codes.tolist())
        categories.fill(())
        for at in np.flatnonzero(self.numbers["categories"]).tolist():
            feature, count = (int(self.numbers[name][at]) for name in ("feature", "categories"))
            categories[at] = tuple(self.category(feature, next(codes)) for _ in range(count))
        return records


class PackedPositions(NamedTuple):
    """Stands for each row's leaf, where rows are kept leaf by leaf. It lasts for one event.

    leaf_sums : adds up uint32 (rows,) by leaf, and returns uint64 (nodes,)
    """

    unpacked: Callable[[], Ints]
    leaf_sums: Callable[[Array], Hashes]


class PackedSketch(NamedTuple):
    """Stands for one tree's `quantile_sketch`, whose shares take a pass over all bins.

    cuts : (bins,), its column of cuts
    """

    unpacked: Callable[[], Doubles]
    cuts: Floats


Packed = PackedRecords | PackedPositions | PackedSketch


def packed_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype of `PackedRecords.numbers`. The fields that are vectors are left out."""
    stand_ins = {"U": "u1", "O": "i4"}
    fields = [(name, dtype[name]) for name in dtype.names or () if not dtype[name].shape]
    return np.dtype([(name, stand_ins.get(kind.kind, kind)) for name, kind in fields], align=True)


def joined_records(parts: Sequence[Records]) -> Records:
    """Join vectors of one dtype. NumPy's own way is slow, as it goes field by field."""
    dtype = parts[0].dtype
    if dtype.hasobject:
        return np.concatenate(parts, dtype=dtype)
    return np.frombuffer(b"".join([part.tobytes() for part in parts]), dtype)
