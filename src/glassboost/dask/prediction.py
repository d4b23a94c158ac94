"""Predictions as lazy Dask collections, a partition at a time."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, Future

from glassboost.cluster.shares import MatrixOptions
from glassboost.dask.matrices import DaskDMatrix, client_of
from glassboost.dask.partitions import Partitions, Piece, cut, delayed_partitions
from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, on_host
from glassboost.foundation.errors import WrongTypeError, diverted_warnings
from glassboost.training.booster import Booster
from glassboost.training.prediction import marker_to_read

# (booster, features, base margin or None) -> one prediction a row
Scorer = Callable[[Booster, Any, Any], Array]


def predict(
    client: Client | None,
    model: Any,
    data: Any,
    *,
    output_margin: bool = False,
    missing: float = np.nan,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    validate_features: bool = True,
    iteration_range: tuple[int, int] = (0, 0),
    strict_shape: bool = False,
) -> Any:
    """`Booster.predict` for a `DaskDMatrix`, a Dask array or a Dask DataFrame.

    A DataFrame gives a Series or a DataFrame with its index, unless the result has more than two
    dimensions. All else gives an array.

    model : a booster, its future, or what `train` returned
    """
    kind = {
        "output_margin": output_margin,
        "pred_leaf": pred_leaf,
        "pred_contribs": pred_contribs,
        "approx_contribs": approx_contribs,
        "pred_interactions": pred_interactions,
        "iteration_range": iteration_range,
        "strict_shape": strict_shape,
    }
    options = data._options if isinstance(data, DaskDMatrix) else MatrixOptions(missing)
    score = partial(_predict, options, kind | {"validate_features": validate_features})
    probe = partial(_predict, MatrixOptions(), kind | {"validate_features": False})
    return map_rows(client, model, score, data, None, probe)


def inplace_predict(
    client: Client | None,
    model: Any,
    data: Any,
    *,
    iteration_range: tuple[int, int] = (0, 0),
    predict_type: str = "value",
    missing: float = np.nan,
    validate_features: bool = True,
    base_margin: Any = None,
    strict_shape: bool = False,
) -> Any:
    """`Booster.inplace_predict` for a Dask array or DataFrame. The result is as for `predict`."""
    arguments = {
        "iteration_range": iteration_range,
        "predict_type": predict_type,
        "missing": missing,
        "validate_features": validate_features,
        "strict_shape": strict_shape,
    }
    return map_rows(client, model, partial(_inplace_predict, arguments), data, base_margin)


def map_rows(
    client: Client | None,
    model: Any,
    score: Scorer,
    data: Any,
    base_margin: Any,
    probe: Scorer | None = None,
    keep_index: bool = True,
) -> Any:
    """Apply `score` to each partition. `probe` or `score` on zero rows gives the shape."""
    client, booster = client_of(client), _booster_of(model)
    with diverted_warnings([]):
        no_rows = np.empty((0, booster.num_features()), np.float32)
        on_cpu = booster.copy()
        on_cpu.set_param("device", "cpu")  # The cards are the workers'.
        example = (probe or score)(on_cpu, no_rows, None)
    shipped = dask.delayed(booster.copy(), traverse=False)
    as_frame = keep_index and isinstance(data, dd.DataFrame) and example.ndim <= 2
    call = partial(_score_partition, score, as_frame)
    if as_frame and base_margin is None:
        return data.map_partitions(call, shipped, meta=_framed(example, data._meta.index))

    parts, lengths, margins = _aligned(client, data, base_margin)
    results = [dask.delayed(call)(p, shipped, m) for p, m in zip(parts, margins, strict=True)]
    if as_frame:
        return dd.from_delayed(results, _framed(example, data._meta.index), data.divisions)
    if isinstance(data, dd.DataFrame):
        # Dask loses the inputs of an array that is built lazily on a frame of futures.
        results = client.compute(results)
    blocks = [
        da.from_delayed(result, (length, *example.shape[1:]), meta=example)
        for result, length in zip(results, lengths, strict=True)
    ]
    return da.concatenate(blocks)


def _booster_of(model: Any) -> Booster:
    model = model.result() if isinstance(model, Future) else model
    model = model.get("booster") if isinstance(model, dict) else model
    if not isinstance(model, Booster):
        raise WrongTypeError("`model` must be a glassboost.Booster, or what `train` returned.")
    return model


def _aligned(client: Client, data: Any, base_margin: Any) -> tuple[list[Any], list[Any], list[Any]]:
    """Return the partitions, their lengths (NaN if unknown), and the pieces of their margins."""
    if isinstance(data, DaskDMatrix):
        fields = data._fields
    elif base_margin is not None:
        fields = Partitions.of(client, {"data": data, "base_margin": base_margin})
    else:
        parts = delayed_partitions(data, "data")
        lengths = list(data.chunks[0]) if isinstance(data, da.Array) else [np.nan] * len(parts)
        return parts, lengths, [None] * len(parts)
    starts, margin = fields["data"].starts.tolist(), fields.get("base_margin")
    margins = [margin and margin.pieces(*span) for span in pairwise(starts)]
    return list(fields["data"].futures), np.diff(starts).tolist(), margins


def _score_partition(
    score: Scorer, as_frame: bool, part: Any, booster: Booster, margin: list[Piece] | None = None
) -> Any:
    booster = booster.copy()
    if booster.given_params.get("nthread", 0) <= 0:
        booster.set_param("nthread", 1)  # Dask runs a task on each of a worker's threads.
    offsets = None
    if margin and part.shape[0]:
        offsets = np.concatenate([on_host(piece) for piece in cut(margin)])
    result = score(booster, part, offsets)
    return _framed(result, part.index) if as_frame else result


def _framed(result: Array, index: Any) -> Any:
    index = on_host(index)
    return pd.Series(result, index) if result.ndim == 1 else pd.DataFrame(result, index)


def _predict(
    options: MatrixOptions, arguments: dict[str, Any], booster: Booster, part: Any, margin: Any
) -> Array:
    matrix = DMatrix(
        part,
        base_margin=margin,
        missing=marker_to_read(options.missing, booster.model),
        feature_names=options.feature_names,
        feature_types=options.feature_types,
        enable_categorical=True,
        nthread=1,
    )
    return booster.predict(matrix, **arguments)


def _inplace_predict(arguments: dict[str, Any], booster: Booster, part: Any, margin: Any) -> Array:
    return booster.inplace_predict(part, base_margin=margin, **arguments)
