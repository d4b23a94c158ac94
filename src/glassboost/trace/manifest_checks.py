"""Refuses a manifest that was edited or damaged, before a reader relies on it.

A *spec* describes the values that a JSON entry may have. It is one of:

    a type                  a value of exactly that type
    a range or a set        one of its members
    a tuple of specs        any one of them
    [spec]                  a list of such values
    {"name": spec}          an object with these entries, and any others
    {str: spec}             an object with only such values
    a function              a value for which it returns True
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import pyarrow as pa

from glassboost import events
from glassboost.data.limits import MAX_COLUMNS
from glassboost.data.schema import FEATURE_TYPES, Schema
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import LEARNER_PARAMETERS, Params, parse
from glassboost.trace import folder, tables

LEVELS = ("summary", "full", "private")
ORIGINS = ("training", "replay", "xgboost")
PROVENANCES = ("recorded", "verified", "inferred", "unknown")

_COUNT, _WHOLE = range(2**31), range(-(2**63), 2**64)
_NUMBER = (float, _WHOLE)
_TYPE_CODE = re.compile(r"[<>][iuf][248]|\|[biu]1|[<>]U\d{1,3}|\|O")
_MARKER = re.compile(r"-?(inf|[0-9]+(\.[0-9]+)?(e[+-][0-9]+)?)")
# These tables have rows once any round has finished.
_REQUIRED_TABLES = {"datasets", "profiles", "cuts", "rounds", "summaries", "trees", "nodes"}
# How many dimensions one row of a stored array may have. For other keywords it is 0.
_ROW_DIMENSIONS = {
    **dict.fromkeys(("input", "label", "offset", "label_bounds"), (1,)),
    **dict.fromkeys(("prediction", "gradient", "hessian"), (1,)),
    "quantile_sketch": (1,),
    "histogram": (2,),
    "split_gradient": (2,),
    "output": (0, 1),
}
# These were added within format version 1. A trace that lacks one reads as having this value.
_OPTIONAL_COLUMNS = {
    "n_undrawn": 0,
    "undrawn_digest": 0,
    "dispersion": math.nan,
    "attainable_gain": math.nan,
}


def _is_text(value: Any) -> bool:
    """JSON allows a lone surrogate, which cannot be written to a web page or a Parquet file."""
    return isinstance(value, str) and not re.search(r"[\ud800-\udfff]", value)


def _is_type_code(value: Any) -> bool:
    return isinstance(value, str) and bool(_TYPE_CODE.fullmatch(value))


def _is_marker(value: Any) -> bool:
    return isinstance(value, str) and bool(_MARKER.fullmatch(value))


def _is_field(value: Any) -> bool:
    specs = (_is_text, _is_type_code, [_COUNT])
    return type(value) is list and len(value) == len(specs) and all(map(_matches, value, specs))


def _spec_of(annotation: Any) -> Any:
    """Return the spec that a value of this type has in JSON."""
    if isinstance(annotation, UnionType):
        return tuple(map(_spec_of, get_args(annotation)))
    if get_origin(annotation) is tuple:
        return [_spec_of(get_args(annotation)[0])]
    return {float: _NUMBER, int: _WHOLE, str: _is_text}.get(annotation, annotation)


_PARAMS = {name: _spec_of(annotation) for name, annotation in get_type_hints(Params).items()}
# These were added within format version 1. A trace that lacks one was made with its default.
ADDED_PARAMETERS = ("formulas", "expectile_alpha", *LEARNER_PARAMETERS)
# The entries of `schema.missing` that only a converted model has.
OPTIONAL_RULES = {"zero_width": float, "unknown_is_missing": bool, "categories_by_value": bool}
_MANIFEST: dict[str, Any] = {
    "format_version": range(1, 2**31),
    "rules_version": range(1, 2**31),
    "level": set(LEVELS),
    "state": {"running", "complete", "interrupted", "failed"},
    "origin": set(ORIGINS),
    "error": (NoneType, str),
    "first_iteration": _COUNT,
    "n_iterations": _COUNT,
    "custom_objective": bool,
    "params": {name: spec for name, spec in _PARAMS.items() if name not in ADDED_PARAMETERS},
    "schema": {
        "n_columns": range(MAX_COLUMNS + 1),
        "names": (NoneType, [_is_text]),
        "types": (NoneType, [set(FEATURE_TYPES)]),
        "categories": {str: ([_is_text], [_WHOLE])},
        "missing": {"markers": [_is_marker], "zero_edges": [_COUNT], "zero_is_absent": bool},
    },
    "eval_names": [_is_text],
    "keywords": {
        str: {
            "dtype": (_is_type_code, [_is_field]),
            "row_shape": (NoneType, [_COUNT]),
            "sparse": bool,
        }
    },
    "provenance": {str: set(PROVENANCES)},
    "details": dict,
    "parts": {str: _COUNT},
}
_IF_NOT_REDACTED = {"intercept": (NoneType, [_NUMBER])}
_IF_REDACTED = {
    "intercept": (NoneType, [NoneType]),
    "private": {
        "withheld_sets": [(NoneType, str)],
        "intercept_digest": (NoneType, str),
        "attributes": {str: str},
    },
}
_LIBRARY_PARAMS = {str: (str, bool, _NUMBER)}
_PREDICTIONS = {"cause": _is_text, "attributes": {str: str}}
_DRAWS = {
    "rule": {str: (str, bool, _NUMBER, [_WHOLE])},
    "rows": bool,
    "columns": bool,
    "rounds": (NoneType, _COUNT),
}
_SLIP = dict.fromkeys(("kind", "trained", "remedy", "doubt"), _is_text)
_REPLAY_DETAILS = {
    "writer_version": (NoneType, [_COUNT]),
    "lacks": [str],
    "given": [str],
    "inferred": dict,
    "drops_trees": bool,
    "drops": (NoneType, [[_COUNT]]),
    "confirmed_rounds": [lambda span: _matches(span, [_COUNT]) and len(span) == 2],
    "agreement": {str: {"checked": _WHOLE, "agree": _WHOLE}},
    "first_disagreement": (
        NoneType,
        {"iteration": _COUNT, "tree": _COUNT, "node": _COUNT, "quantity": _is_text},
    ),
}


def check_entries(manifest: Mapping[str, Any], is_redacted: bool, path: Path) -> None:
    """Refuse a manifest whose entries are malformed or contradict each other."""
    for entry in _invalid_entries(
        manifest, _MANIFEST | (_IF_REDACTED if is_redacted else _IF_NOT_REDACTED)
    ):
        raise damaged_error(path, entry)
    for entry, is_consistent in _consistency_checks(manifest):
        if not is_consistent:
            raise damaged_error(path, entry)


def _consistency_checks(manifest: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    """Yield (entry, whether it agrees with the others). A check assumes earlier ones passed."""
    parts, schema, has_rounds = manifest["parts"], manifest["schema"], manifest["n_iterations"] > 0
    yield "parts", all(folder.TABLE_NAME.fullmatch(n.removeprefix("arrays/")) for n in parts)
    yield "parts", not has_rounds or all(map(parts.get, _required_tables(manifest)))
    if "checksums" in manifest:
        yield "checksums", _matches(manifest["checksums"], {str: range(2**32)})
        yield "parts", manifest["checksums"].keys() <= parts.keys()
    described = {keyword for keyword, table in tables.TABLE_OF.items() if parts.get(table)}
    described |= {name.removeprefix("arrays/") for name in parts if name.startswith("arrays/")}
    yield "keywords", described <= manifest["keywords"].keys()
    yield "intercept", bool(manifest["intercept"]) or not has_rounds
    yield "eval_names", len(set(manifest["eval_names"])) == len(manifest["eval_names"])
    for key in ("names", "types"):
        yield f"schema.{key}", not schema[key] or len(schema[key]) == schema["n_columns"]
    categorical = {str(at) for at, kind in enumerate(schema["types"] or ()) if kind == "c"}
    for key, spec in OPTIONAL_RULES.items():
        yield f"schema.missing.{key}", _matches(schema["missing"].get(key, spec()), spec)
    if schema["missing"].get("unknown_is_missing"):  # It may split ordered categories as numbers.
        categorical = set(map(str, range(len(schema["types"] or ()))))
    yield "schema.categories", schema["categories"].keys() <= categorical
    for name, value in manifest["params"].items():
        yield (
            f"params.{name}",
            name not in _PARAMS or _is_valid_param(name, value, schema["n_columns"]),
        )
    if manifest["intercept"]:
        yield "params.num_class", manifest["params"]["num_class"] <= len(manifest["intercept"])
    if "predictions" in manifest["details"] and manifest["origin"] != "training":
        stored = manifest["details"]["predictions"]
        yield "details.predictions", _matches(stored, _PREDICTIONS)
        yield "details.predictions.library", _is_text(stored.get("library", ""))
        yield "details.predictions.asked_rounds", _matches(stored.get("asked_rounds", 0), _WHOLE)
    if "replay" in manifest["details"] and manifest["origin"] != "training":
        replay = manifest["details"]["replay"]
        for entry in _invalid_entries(replay, _REPLAY_DETAILS, "details.replay"):
            yield entry, False
        yield "details.replay.draws", "draws" not in replay or _matches(replay["draws"], _DRAWS)
        yield "details.replay.slip", "slip" not in replay or _matches(replay["slip"], _SLIP)
        yield "details.replay.unverifiable", _is_text(replay.get("unverifiable", ""))
        yield "details.replay.asked_rounds", _matches(replay.get("asked_rounds", 0), _WHOLE)
        # One entry, such as "xgboost_params", names the library and holds its own parameters.
        of_library = [value for key, value in replay.items() if key.endswith("_params")]
        yield "details.replay", len(of_library) == 1 and _matches(of_library[0], _LIBRARY_PARAMS)


def _is_valid_param(name: str, value: Any, n_columns: int) -> bool:
    if not _matches(value, _PARAMS[name]):
        return False
    if name == "interaction_constraints":
        return _matches(value, [[range(n_columns)]])
    try:
        parse({name: value} if value != [] else {})
    except GlassboostError:
        return False
    return True


def check_against_tables(
    manifest: Mapping[str, Any], parts: Mapping[str, list[Path]], path: Path
) -> None:
    """Refuse sizes and names that the tables contradict. Only a few small parts are read."""
    first, count = manifest["first_iteration"], manifest["n_iterations"]
    if rounds := parts.get("rounds"):
        opening = read_rows("rounds", rounds[0]).slice(0, 1).to_pylist()[0]
        if opening["iteration"] != first:
            raise _contradiction_error(path, "first_iteration", "rounds")
        if read_rows("rounds", rounds[-1])["iteration"][-1].as_py() != first + count - 1:
            raise _contradiction_error(path, "n_iterations", "rounds")
        n_parallel = manifest["params"]["num_parallel_tree"]
        is_checked = n_parallel > 1 and "num_parallel_tree" not in opening["changed_params"]
        if is_checked and n_parallel > len(read_rows("trees", parts["trees"][0])):
            raise _contradiction_error(path, "params.num_parallel_tree", "trees")
    for part in parts.get("datasets", ()):
        for row in read_rows("datasets", part).select(["dataset", "n_columns"]).to_pylist():
            if row["dataset"] is None and row["n_columns"] != manifest["schema"]["n_columns"]:
                raise _contradiction_error(path, "schema.n_columns", "datasets")
            if row["dataset"] not in (None, *manifest["eval_names"]):
                raise _contradiction_error(path, "eval_names", "datasets")


def _required_tables(manifest: Mapping[str, Any]) -> set[str]:
    if manifest["params"].get("booster") != "gblinear":
        has_no_trees = "predictions" in manifest["details"]
        return _REQUIRED_TABLES - {"trees", "nodes"} if has_no_trees else _REQUIRED_TABLES
    weights = "coefficient_digests" if manifest["level"] == "private" else "coefficients"
    return _REQUIRED_TABLES - {"trees", "nodes"} | {weights}


def read_rows(name: str, part: Path) -> pa.Table:
    """Read a part of a table and check its columns, as another program may have written it."""
    rows = folder.read_part(part)
    if name in _REQUIRED_TABLES and not len(rows):
        raise GlassboostError(f"The trace's part {part} is damaged: it has no rows.")
    for column, kind in tables.column_types(name).items():
        if column in rows.column_names and not _is_column_type(
            rows.schema.field(column).type, kind
        ):
            raise GlassboostError(f"The trace's part {part} is damaged: {column!r} is not {kind}.")
        if column in rows.column_names:
            continue
        if column not in _OPTIONAL_COLUMNS:
            raise GlassboostError(f"The trace's part {part} is damaged: it lacks {column!r}.")
        rows = rows.append_column(column, pa.array([_OPTIONAL_COLUMNS[column]] * len(rows), kind))
    return rows


def _is_column_type(found: pa.DataType, kind: pa.DataType) -> bool:
    """A list of `kind` is accepted too, as vector trees store a value for each output."""
    return found == kind or (pa.types.is_list(found) and found.value_type == kind)


def check_against_model(
    manifest: Mapping[str, Any], schema: Schema, n_outputs: int, path: Path
) -> None:
    """Kernels have no bounds checks, so the model must have the columns of the run's data."""
    intercept = manifest["intercept"]
    if schema.n_columns != manifest["schema"]["n_columns"] or (
        intercept and len(intercept) != n_outputs
    ):
        raise GlassboostError(
            f"{path / folder.MODEL} has other columns or outputs than {folder.MANIFEST} "
            "describes: one of them has been replaced or edited."
        )


@contextmanager
def checked_description(
    manifest: Mapping[str, Any], keyword: str, rows: pa.Table, path: Path
) -> Iterator[Mapping[str, Any]]:
    """Yield a keyword's manifest entry. If the block cannot decode `rows`, call it damaged."""
    table = tables.TABLE_OF.get(keyword, f"arrays/{keyword}")
    try:
        description = manifest["keywords"][keyword]
        if not _description_fits(description, keyword, rows):
            raise ValueError(description)
        yield description
    except (KeyError, TypeError, ValueError, MemoryError, pa.ArrowException) as error:
        raise GlassboostError(
            f"{path / folder.MANIFEST} is damaged: 'keywords.{keyword}' or 'schema' does not agree "
            f"with the table {table!r}."
        ) from error


def _description_fits(description: Mapping[str, Any], keyword: str, rows: pa.Table) -> bool:
    dtype, row_shape = tables.dtype_of(description["dtype"]), description["row_shape"]
    if keyword in tables.TABLE_OF:
        known = tables.LAYOUTS[tables.TABLE_OF[keyword]][1]
    elif keyword == "split_candidates" and row_shape == []:
        known = events.CANDIDATE
    elif keyword == "gradient_pair":
        return dtype.names == ("grad", "hess") and len(row_shape) == 1
    else:
        is_plain = _is_column_type(rows["value"].type, pa.from_numpy_dtype(dtype))
        is_sparse = "feature" in rows.column_names
        has_axes = len(row_shape) in _ROW_DIMENSIONS.get(keyword, (0,))
        return is_plain and has_axes and description["sparse"] == is_sparse
    filled_in = _OPTIONAL_COLUMNS.keys() - (dtype.names or ())
    for name in {*(known.names or ())} & {*rows.column_names} - filled_in:
        is_list = pa.types.is_list(rows[name].type) and known[name].kind != "O"
        if dtype[name].base.kind != known[name].base.kind or len(dtype[name].shape) != is_list:
            return False
    return not description["sparse"]


def damaged_error(path: Path, entry: str) -> GlassboostError:
    """`entry` is a name in the manifest, followed by any names within it, as in "schema.names"."""
    top = entry.partition(".")[0]
    fault = "is absent or malformed" if entry == top else f"has no valid {entry!r}"
    return GlassboostError(f"{path / folder.MANIFEST} is damaged: {top!r} {fault}.")


def _contradiction_error(path: Path, entry: str, table: str) -> GlassboostError:
    return GlassboostError(
        f"{path / folder.MANIFEST} is damaged: '{entry}' does not agree with the table {table!r}."
    )


def _invalid_entries(value: Any, spec: Any, entry: str = "") -> Iterator[str]:
    """Yield the names of the entries that do not match their spec."""
    if not isinstance(spec, dict):
        if not _matches(value, spec):
            yield entry
    elif not isinstance(value, dict):
        yield entry
    else:
        for name, inner in (dict.fromkeys(value, spec[str]) if str in spec else spec).items():
            yield from _invalid_entries(value.get(name, ...), inner, f"{entry}.{name}".lstrip("."))


def _matches(value: Any, spec: Any) -> bool:
    match spec:
        case type():
            return type(value) is spec
        case range():
            return type(value) is int and value in spec
        case set():
            return type(value) is str and value in spec
        case tuple():
            return any(_matches(value, each) for each in spec)
        case [item]:
            return type(value) is list and all(_matches(each, item) for each in value)
        case dict():
            return next(_invalid_entries(value, spec), None) is None
    return bool(spec(value))
