"""The file that `DMatrix.save_binary` writes.

8 bytes   b"GLASSMAT"
4 bytes   the format's version, little-endian
32 bytes  the SHA-256 of all that follows
the rest  a NumPy .npz archive of arrays, whose member `schema` is JSON text
"""

import hashlib
import io
import json
import math
import os
import struct
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from glassboost.data import meta_input
from glassboost.data.adapters import read_table
from glassboost.data.blocks import Block, DenseBlock, SparseBlock
from glassboost.data.categories import INTEGER_TYPES, count_codes, sorted_names
from glassboost.data.cuts import Cuts
from glassboost.data.merges import FLOAT32_MERGE
from glassboost.data.meta import Meta
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array, Records
from glassboost.foundation.atomic_writes import replacing
from glassboost.foundation.errors import GlassboostError

VERSION = 1

_MAGIC = b"GLASSMAT"
_XGBOOST_MAGIC = struct.pack("<I", 0xFFFFAB01)
_HEADER = struct.Struct("<8sI32s")


class Saved(NamedTuple):
    block: Block
    schema: Schema
    meta: Meta
    given_cuts: Cuts | None
    float32_merges: Records


def save(saved: Saved, path: str | os.PathLike[str]) -> None:
    target = Path(path).expanduser()
    try:
        with replacing(target) as file:
            file.seek(_HEADER.size)
            np.savez(file, **_to_arrays(saved))
            digest = _digest(file)
            file.seek(0)
            file.write(_HEADER.pack(_MAGIC, VERSION, digest))
    except OSError as error:
        raise GlassboostError(f"Cannot write {target}: {error.strerror}.") from error


def load(path: str | os.PathLike[str]) -> Saved:
    try:
        with Path(path).expanduser().open("rb") as file:
            _check_header(file, path)
            file.seek(_HEADER.size)
            try:
                with np.load(file, allow_pickle=False) as archive:
                    return _from_arrays(archive)
            except (ValueError, TypeError, LookupError, EOFError, zipfile.BadZipFile) as error:
                raise GlassboostError(f"The matrix {path} is corrupt: {error}") from error
    except OSError as error:
        raise GlassboostError(f"Cannot read {path}: {error.strerror}.") from error


def _digest(file: Any) -> bytes:
    file.seek(_HEADER.size)
    return hashlib.file_digest(file, "sha256").digest()


def _check_header(file: io.BufferedIOBase, path: object) -> None:
    header = file.read(_HEADER.size)
    if header.startswith(_XGBOOST_MAGIC):
        raise GlassboostError(
            f"{path} is in XGBoost's private binary format. Load it with xgboost.DMatrix, and "
            "pass its get_data() and get_label() to glassboost.DMatrix."
        )
    if not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise GlassboostError(
            f"{path} is not a matrix from save_binary, or is corrupt. For a text file, add "
            "?format=libsvm or ?format=csv to the path."
        )
    if len(header) < _HEADER.size:
        raise GlassboostError(f"The matrix {path} is truncated.")
    _, version, digest = _HEADER.unpack(header)
    if version != VERSION:
        raise GlassboostError(
            f"{path} has format version {version}, but this glassboost reads version {VERSION}. "
            "It is from a newer release, or is corrupt."
        )
    if _digest(file) != digest:
        raise GlassboostError(f"The matrix {path} is truncated or corrupt: its checksum differs.")


def _to_arrays(saved: Saved) -> dict[str, Any]:
    block, schema, meta, cuts, merges = saved
    description = {
        "n_columns": schema.n_columns,
        "names": schema.names,
        "types": schema.types,
        "categories": sorted(schema.categories.items()),
        "blank": sorted(schema.blank),
        "integer_types": sorted(schema.integer_types.items()),
        "declared": sorted(schema.declared.items()),
        "marker": None if schema.marker is None else repr(schema.marker),
    }
    arrays: dict[str, Array | None] = {
        "schema": np.frombuffer(json.dumps(description).encode(), np.uint8),
        "values": block.values,
        "group": None if meta.group_ptr is None else np.diff(meta.group_ptr),
        "float32_merges": merges,
        **{name: getattr(meta, name) for name in meta_input.FLOAT_FIELDS},
    }
    if not isinstance(block, DenseBlock):
        arrays |= {"indptr": block.indptr, "indices": block.indices, "gaps": block.gaps}
    if cuts is not None:
        arrays["cut_indptr"], arrays["cut_values"] = cuts.to_xgboost()
    return {name: array for name, array in arrays.items() if array is not None}


def _from_arrays(arrays: Mapping[str, Array]) -> Saved:
    """Validate everything as user input, since a checksum does not prove that a file is valid."""
    description = json.loads(arrays["schema"].tobytes())
    data: Any = arrays["values"]
    if "indptr" in arrays:
        from scipy.sparse import csr_array

        indptr = arrays["indptr"]
        shape = (len(indptr) - 1, description["n_columns"])
        data = csr_array((data, arrays["indices"], indptr), shape=shape)
    block, plain, _ = read_table(
        data, feature_names=description["names"], feature_types=description["types"]
    )
    categories, code_counts = {}, count_codes(block, plain)
    for column, names in description["categories"]:
        n_names = len(sorted_names(names, plain.name(column)))
        is_categorical = column >= 0 and plain.types and plain.types[column] == "c"
        if not is_categorical or n_names != len(names) or code_counts[column] > n_names:
            raise ValueError(f"the categories of column {column} do not fit its codes.")
        categories[column] = tuple(names)
    blank = frozenset(description["blank"])
    schema = Schema(plain.n_columns, plain.names, plain.types, categories, plain.open_ended, blank)
    schema = _with_origin(schema, description)
    if isinstance(block, SparseBlock) and "gaps" in arrays:
        block = _with_gaps(block, arrays["gaps"])

    info = {name: arrays[name] for name in meta_input.INFO_FIELDS if name in arrays}
    meta = meta_input.updated(Meta(block.n_rows), block.n_columns, info)
    cuts = None
    if "cut_indptr" in arrays:
        cuts = Cuts.from_xgboost(arrays["cut_indptr"], arrays["cut_values"], schema.is_categorical)
    merges = arrays["float32_merges"].astype(FLOAT32_MERGE).reshape(-1)
    if ((merges["feature"] < 0) | (merges["feature"] >= block.n_columns)).any():
        raise ValueError("float32_merges names a column that does not exist.")
    return Saved(block, schema, meta, cuts, merges)


def _with_origin(schema: Schema, description: dict[str, Any]) -> Schema:
    """Add the optional fields that say how the table was passed to `DMatrix`."""
    integer_types, marker = dict(description.get("integer_types", ())), description.get("marker")
    declared = {column: tuple(names) for column, names in description.get("declared", ())}
    for column, names in declared.items():
        if len(sorted_names(names, str(column))) != len(names):
            raise ValueError(f"the declared categories of column {column} repeat.")
    if any(kind not in INTEGER_TYPES for kind in integer_types.values()):
        raise ValueError("the type of some categories is unknown.")
    if marker is not None and math.isnan(marker := float(marker)):
        raise ValueError("the marker of missing values is NaN.")
    return replace(schema, integer_types=integer_types, declared=declared, marker=marker)


def _with_gaps(block: SparseBlock, gaps: Array) -> SparseBlock:
    gaps = gaps.astype(np.int32, casting="safe").reshape(-1, 2)
    if len(gaps):
        cells = np.ravel_multi_index(tuple(gaps.T), (block.n_rows, block.n_columns))
        stored = block.entry_rows() * block.n_columns + block.indices
        if (np.diff(cells) <= 0).any() or np.isin(cells, stored).any():
            raise ValueError("its missing cells are out of order, or hold values.")
    return replace(block, gaps=gaps)
