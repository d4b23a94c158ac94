"""A DataFrame's features: selected on the driver, and read from Arrow on the executors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BooleanType, DataType, NumericType
from scipy.sparse import csr_array

from glassboost.data.blocks import concatenated_ranges, offsets_of
from glassboost.foundation.errors import GlassboostError, WrongTypeError, did_you_mean
from glassboost.spark.parameters import SparkParameters
from glassboost.spark.sessions import RELEASE


def require_frame(frame: object) -> None:
    if not isinstance(frame, DataFrame):
        given = f"{type(frame).__module__}.{type(frame).__name__}"
        if given.startswith("pyspark.sql.connect.") and RELEASE < (4,):
            raise GlassboostError("Spark Connect needs Spark 4.0 or later.")
        raise WrongTypeError(f"The data must be a pyspark.sql.DataFrame, not a {given}.")


def column(frame: DataFrame, name: str) -> Column:
    """Take `name` as it is, although Spark would read a dot in it as a path."""
    if name not in frame.columns:
        raise GlassboostError(f"There is no column {name!r}.{did_you_mean(name, frame.columns)}")
    return F.col("`" + name.replace("`", "``") + "`")


def numbers(frame: DataFrame, name: str) -> Column:
    """Return a column of numbers, or of arrays of them."""
    values, kind = column(frame, name), frame.schema[name].dataType
    if isinstance(kind, VectorUDT):
        return vector_to_array(values)
    _require_numbers(name, kind.elementType if isinstance(kind, ArrayType) else kind)
    return values.cast("array<double>" if isinstance(kind, ArrayType) else "double")


def flags(frame: DataFrame, name: str) -> Column:
    values = column(frame, name)
    _require_numbers(name, frame.schema[name].dataType)
    return values.cast("boolean")


def struct_of(columns: Sequence[Column]) -> Column:
    return F.struct(*(each.alias(f"f{at}") for at, each in enumerate(columns)))


def _require_numbers(name: str, kind: DataType) -> None:
    """Spark's own cast would fail in mid-job without naming the column, or yield nulls."""
    if not isinstance(kind, NumericType | BooleanType):
        raise GlassboostError(
            f"Column {name!r} must hold numbers or booleans, not {kind.simpleString()}. Cast it, "
            "or number its values with a StringIndexer."
        )


def numbers_of(values: pa.Array, role: str) -> Any:
    """Return what `numbers` selected as (rows,) or (rows, width), with NaN for null."""
    if not pa.types.is_list(values.type):
        return values.to_numpy(zero_copy_only=False)
    if values.null_count:
        raise GlassboostError(f"A row's {role} are null, in place of a vector.")
    widths = pc.unique(pc.list_value_length(values)).to_pylist()
    if len(widths) > 1:
        raise GlassboostError(f"The rows' {role} differ in length: {widths[0]} and {widths[1]}.")
    return values.flatten().to_numpy(zero_copy_only=False).reshape(len(values), *widths)


@dataclass(frozen=True)
class Features:
    """`names` are those of separate columns. Without them, one column holds vectors or arrays."""

    names: tuple[str, ...]
    is_sparse: bool

    @classmethod
    def select(cls, frame: DataFrame, params: SparkParameters) -> "tuple[Features, list[Column]]":
        """Also return the columns to `read`. None of them is a struct."""
        names, name = tuple(params.value("features_cols")), params.getFeaturesCol()
        is_sparse = bool(params.value("enable_sparse_data_optim"))
        selected = [column(frame, each) for each in names or [name]]
        kind = None if names else frame.schema[name].dataType
        if is_sparse and not (isinstance(kind, VectorUDT) and params.value("missing") == 0):
            raise GlassboostError("enable_sparse_data_optim needs a vector column and missing=0.")
        if names:
            cells = selected
        elif is_sparse:
            cells = [F.unwrap_udt(selected[0])[part] for part in ("size", "indices", "values")]
        elif isinstance(kind, VectorUDT | ArrayType):
            cells = [numbers(frame, name)]
        else:
            raise GlassboostError(
                f"Column {name!r} must hold vectors or arrays. For separate columns, give "
                "`features_col` a list of names."
            )
        return cls(names, is_sparse), cells

    def read(self, cells: Sequence[pa.Array]) -> Any:
        """Return a container that `DMatrix` takes."""
        if self.names:
            return pa.table(list(cells), self.names)
        return _sparse_rows(*cells) if self.is_sparse else numbers_of(cells[0], "features")


def _sparse_rows(size: pa.Array, indices: pa.Array, values: pa.Array) -> Any:
    """These are the parts of Spark's vectors. A dense one has only the values."""
    if values.null_count:
        raise GlassboostError("A row's features are null, in place of a vector.")
    lengths = pc.list_value_length(values).to_numpy()
    columns = concatenated_ranges(np.zeros_like(lengths), lengths)
    is_listed = np.repeat(indices.is_valid().to_numpy(zero_copy_only=False), lengths)
    columns[is_listed] = indices.flatten().to_numpy()
    width = max(pc.max(size).as_py() or 0, lengths.max(initial=0))
    parts = values.flatten().to_numpy(zero_copy_only=False), columns, offsets_of(lengths)
    return csr_array(parts, shape=(len(values), width))
