"""Build a worker's matrix from its partitions, with the whole table's columns and codes."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from glassboost.data import meta_input
from glassboost.data.adapters import Converted, read_table
from glassboost.data.blocks import Block, DenseBlock, SparseBlock, concatenate
from glassboost.data.categories import recode
from glassboost.data.dmatrix import DMatrix
from glassboost.data.iterator import united
from glassboost.data.merges import MergeDetector, warn_of_merges
from glassboost.data.meta import ROW_FIELDS, Meta
from glassboost.data.schema import Schema
from glassboost.data.sketch import DEFAULT_MAX_BIN
from glassboost.foundation.arrays import Array, on_host
from glassboost.foundation.collective import Collective, allgather_bytes
from glassboost.foundation.errors import GlassboostError


@dataclass(frozen=True)
class MatrixOptions:
    """The arguments of `DMatrix` that are the same for every row."""

    missing: float | None = None
    feature_names: Any = None
    feature_types: Any = None
    feature_weights: Any = None
    enable_categorical: bool | None = None
    max_bin: int | None = None
    cuts: tuple[Any, Any] | None = None


@dataclass(frozen=True)
class Share:
    """Consecutive rows of a table. One worker holds them, and the next rank holds the next rows.

    pieces : for "data", "label", "weight" and so on, the containers that hold them, in order
    """

    pieces: Mapping[str, Sequence[Any]]
    options: MatrixOptions = field(default_factory=MatrixOptions)


def matrix_of(share: Share, n_threads: int, collective: Collective) -> DMatrix:
    """Every worker calls this, with or without rows."""
    options = share.options
    lengths = [piece.shape[0] for piece in share.pieces["data"]]
    counts = np.concatenate(collective.allgather(np.array([sum(lengths)], np.int64)))
    first_row = int(counts[: collective.rank].sum())
    starts = first_row + np.cumsum([0, *lengths])
    tables = [
        _read(piece, options, n_threads, start)
        for piece, start in zip(share.pieces["data"], starts, strict=False)
    ]
    schema = _common_schema([table.schema for table in tables], collective)
    detector = MergeDetector(options.max_bin or DEFAULT_MAX_BIN)
    for table in tables:
        detector.add(table.block, table.originals)
    detector.add_other_workers(schema.n_columns, collective)

    matrix = DMatrix.from_block(_joined(tables, schema), schema)
    try:
        matrix.meta = _meta_of(share, sum(lengths), schema.n_columns, collective)
    except GlassboostError as error:
        raise with_global_rows(first_row, error) from None
    matrix.max_bin, matrix.float32_merges = options.max_bin, detector.merges()
    if options.cuts is not None:
        matrix._use_cuts(options.cuts)
    warn_of_merges(matrix.float32_merges, schema)
    return matrix


def with_global_rows(first_row: int, error: GlassboostError) -> GlassboostError:
    """Turn a worker's row numbers into the whole table's. Quoted names are left alone."""

    def shifted(found: re.Match[str]) -> str:
        return f"{found[2]} {first_row + int(found[3])}" if found[2] else found[0]

    message = re.sub(r"""(?<!\w)(?:(['"]).*?\1|([Rr]ow) (\d+))""", shifted, str(error))
    return error if message == str(error) else GlassboostError(message)


def _read(piece: Any, options: MatrixOptions, n_threads: int, first_row: int) -> Converted:
    try:
        return read_table(
            piece,
            options.missing,
            enable_categorical=options.enable_categorical,
            feature_names=options.feature_names,
            feature_types=options.feature_types,
            n_threads=n_threads,
        )
    except GlassboostError as error:
        raise with_global_rows(first_row, error) from None


def _common_schema(own: list[Schema], collective: Collective) -> Schema:
    try:
        stated = [_to_json(reduce(united, own))] if own else []
        everyone = allgather_bytes(json.dumps(stated).encode(), collective)
        schemas = [_from_json(*fields) for each in everyone for fields in json.loads(each)]
        return reduce(united, schemas) if schemas else Schema(0)
    except GlassboostError as error:
        raise GlassboostError(f"A partition does not fit the others: {error}") from None


def _to_json(schema: Schema) -> list[Any]:
    by_column = schema.categories, schema.integer_types, schema.declared
    columns = [schema.n_columns, schema.names, schema.types, [[*m.items()] for m in by_column]]
    return [*columns, schema.open_ended, sorted(schema.blank), schema.marker]


def _from_json(
    n_columns: int, names: Any, types: Any, by_column: Any, is_sparse: bool, blank: Any, marker: Any
) -> Schema:
    categories, integer_types, declared = by_column
    return Schema(
        n_columns,
        names and tuple(names),
        types and tuple(types),
        {column: tuple(listed) for column, listed in categories},
        is_sparse,
        frozenset(blank),
        dict(integer_types),
        {column: tuple(listed) for column, listed in declared},
        marker,
    )


def _joined(tables: list[Converted], schema: Schema) -> Block:
    blocks = [
        each.block.to_sparse_with_gaps() if schema.open_ended else each.block for each in tables
    ]
    if blocks:
        pairs = zip(blocks, tables, strict=True)
        return concatenate([recode(block, table.schema, schema) for block, table in pairs])
    if schema.open_ended:
        nothing = np.empty(0, np.int32), np.empty(0, np.float32)
        return SparseBlock(np.zeros(1, np.int64), *nothing, schema.n_columns)
    return DenseBlock(np.empty((0, schema.n_columns), np.float32))


def _meta_of(share: Share, n_rows: int, n_columns: int, collective: Collective) -> Meta:
    given = {name: pieces for name, pieces in share.pieces.items() if name != "data"}
    info = {name: _column(pieces) for name, pieces in given.items() if n_rows}
    info["feature_weights"] = share.options.feature_weights
    meta = meta_input.updated(Meta(n_rows), n_columns, info)

    # A worker with no rows learns from the others how wide its empty arrays are.
    arrays = [getattr(meta, name) for name in ("label", "base_margin")]
    own = np.array([0 if array is None else array.shape[1] for array in arrays])
    widths = collective.allreduce(own, "max")
    if n_rows:
        if (own != widths).any():
            raise GlassboostError("Partitions differ in their label or base_margin columns.")
        return meta
    shapes = {"label": (0, max(widths[0], 1)), "base_margin": (0, widths[1])}
    empty: dict[str, Any] = {
        name: np.empty(shapes.get(name, 0), np.float32)
        for name in (*ROW_FIELDS, "weight")
        if name in given
    }
    return replace(meta, group_ptr=np.zeros(1, np.int64) if "qid" in given else None, **empty)


def _column(pieces: Sequence[Any]) -> Array:
    arrays = [np.asarray(on_host(piece)) for piece in pieces if piece.shape[0]]
    if len({array.shape[1:] for array in arrays}) > 1:
        raise GlassboostError("Partitions differ in their label or base_margin columns.")
    return np.concatenate(arrays)
