"""Find and read the model in a CatBoost estimator or file."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from glassboost.foundation.errors import GlassboostError, NotConvertibleError
from glassboost.replaying.sources.catboost import cbm, json_model
from glassboost.replaying.sources.catboost.stored import StoredModel

_JSON_KEY = re.compile(rb'"(features_info|ctr_data|oblivious_trees)"\s*:')
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def is_estimator(source: Any) -> bool:
    return hasattr(source, "_serialize_model") and hasattr(source, "get_all_params")


def is_model_file(content: bytes) -> bool:
    return content.startswith(cbm.MAGIC) or bool(b"{" in content[:64] and _JSON_KEY.search(content))


def content_of(source: Any) -> bytes:
    if is_estimator(source):
        if not source.is_fitted():
            raise GlassboostError(f"This {type(source).__name__} has not been fitted.")
        return bytes(source._serialize_model())
    if isinstance(source, bytes | bytearray):
        return bytes(source)
    try:
        return Path(source).expanduser().read_bytes()
    except OSError as error:
        raise GlassboostError(f"Cannot read {_title(source)}: {error.strerror}.") from error


@contextmanager
def reading(source: Any) -> Iterator[StoredModel]:
    """Give the stored model. What goes wrong while the block interprets it is the file's damage."""
    content = content_of(source)
    try:
        with np.errstate(all="ignore"):  # The numbers are checked for being finite.
            yield _parsed(content)
    except NotConvertibleError:
        raise
    except _DAMAGE as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise GlassboostError(
            f"Cannot read {_title(source)}: it is cut off or damaged ({fault[:200]})."
        ) from None


@lru_cache(maxsize=1)  # The adapter is asked several things about one model.
def _parsed(content: bytes) -> StoredModel:
    return cbm.read(content) if content.startswith(cbm.MAGIC) else json_model.read(content)


def _title(source: Any) -> str:
    is_path = isinstance(source, str | os.PathLike)
    return f"the CatBoost model in {os.fspath(source)!r}" if is_path else "the CatBoost model"
