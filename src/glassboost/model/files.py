"""Models as bytes and as files, in XGBoost's JSON and UBJSON."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from glassboost.foundation.atomic_writes import replacing
from glassboost.foundation.errors import GlassboostError
from glassboost.model import json_text, ubjson
from glassboost.model.dump_reader import read_dump
from glassboost.model.ensemble import Model
from glassboost.model.reader import read_document
from glassboost.model.writer import write_document

_ENCODERS = {"json": json_text.encode, "ubj": ubjson.encode}


def dumps(model: Model, raw_format: str) -> bytes:
    """Return the model as "json" or "ubj". Equal models give equal bytes."""
    if raw_format not in _ENCODERS:
        raise GlassboostError(f"Unknown model format {raw_format!r}. It is 'json' or 'ubj'.")
    model.require_complete("be saved")  # The file would store the placeholders as real values.
    try:
        return _ENCODERS[raw_format](write_document(model))
    except UnicodeEncodeError as error:
        raise GlassboostError(f"A name or attribute is not valid text: {error}.") from None


def loads(data: bytes | bytearray | memoryview, supplied: Mapping[str, Any] | None = None) -> Model:
    """Read a model of XGBoost 1.0 to 3.5, or a JSON dump. The content tells the format.

    supplied : what the file may lack. A dump takes `objective`, `base_score`, `num_class`,
        `num_target`, `quantile_alpha`, `expectile_alpha`, `num_parallel_tree`, `num_feature`,
        `feature_names`, `feature_types`, and `weight_drop` if `booster` is "dart". What a file does
        hold prevails, and other keys are ignored, so a run's parameters can be passed as they are.
    """
    return _read(bytes(data), supplied or {}, "the model")


def load(path: str | os.PathLike[str], supplied: Mapping[str, Any] | None = None) -> Model:
    """Like `loads`, from a file."""
    source = f"the model in {os.fspath(path)!r}"
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise GlassboostError(f"Cannot read {source}: {error.strerror}.") from error
    return _read(data, supplied or {}, source)


def split_snapshot(data: bytes | bytearray) -> tuple[bytes, str]:
    """Return the model file and the configuration that XGBoost's pickles hold in one document."""
    data = bytes(data)
    try:
        document = ubjson.decode(data) if ubjson.looks_like_ubjson(data) else _parse_json(data)
        model, config = document["Model"], document["Config"]
    except (GlassboostError, KeyError, TypeError):
        raise GlassboostError(
            "Cannot read this pickle of XGBoost's. Load it in the XGBoost that wrote it, and call "
            "save_model('model.json')."
        ) from None
    return dumps(read_document(model, {}), "ubj"), json_text.encode(config).decode()


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write JSON to a name that ends in ".json", and UBJSON to any other, all or nothing."""
    data = dumps(model, "json" if Path(path).suffix.lower() == ".json" else "ubj")
    write(data, path, "the model")


def write(data: bytes, path: str | os.PathLike[str], what: str) -> None:
    """Replace the file at `path`, all or nothing. `what` names the content in an error."""
    try:
        with replacing(Path(path).expanduser().resolve()) as file:
            file.write(data)
    except OSError as error:
        message = f"Cannot save {what} to {os.fspath(path)!r}: {error.strerror}."
        raise GlassboostError(message) from error


def _read(data: bytes, supplied: Mapping[str, Any], source: str) -> Model:
    supplied = {key: value for key, value in supplied.items() if value is not None}
    try:
        document = ubjson.decode(data) if ubjson.looks_like_ubjson(data) else _parse_json(data)
        return (read_dump if isinstance(document, list) else read_document)(document, supplied)
    except GlassboostError as error:
        raise GlassboostError(f"Cannot read {source}: {error}.") from None


def _parse_json(data: bytes) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(data)
    try:  # XGBoost also writes NaN and Infinity, which are not JSON and which orjson refuses.
        return json.loads(data)
    except RecursionError:
        raise GlassboostError("its JSON is nested too deeply") from None
    except ValueError as error:
        if not data:
            raise GlassboostError("it is empty") from None
        if data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"["):
            raise GlassboostError(f"its JSON is cut off or damaged ({error})") from None
        raise GlassboostError(
            "it is neither JSON nor UBJSON. If it is a pickle or XGBoost's old binary format, "
            "load it in the XGBoost that wrote it and call save_model('model.json'), or in 0.90 "
            "dump_model('dump.json', with_stats=True, dump_format='json')"
        ) from None
