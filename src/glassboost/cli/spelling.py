"""A run's `spelling.json`: how its training file wrote numbers, dates and units.

It is not stored in the model, so that the same data gives the same model file however it is saved.
"""

import json
from pathlib import Path

from glassboost.data.files.column_types import CONVENTIONS, Spelling
from glassboost.data.files.layout import load_versioned
from glassboost.foundation.errors import GlassboostError
from glassboost.trace.folder import SPELLING

_VERSION = 1


def spelling_bytes(spelling: Spelling) -> bytes:
    stored = {"version": _VERSION, "separator": spelling.separator, **spelling.conventions}
    return json.dumps(stored | ({"units": spelling.units} if spelling.units else {})).encode()


def load_spelling(run: Path) -> Spelling:
    path = run / SPELLING
    if not path.is_file():
        return Spelling()
    try:
        stored = load_versioned(path.read_bytes(), _VERSION)
        known = {
            kind: stored[kind] for kind in CONVENTIONS if stored.get(kind) in CONVENTIONS[kind]
        }
        units = {name: str(unit) for name, unit in stored.get("units", {}).items()}
        return Spelling(known, stored["separator"], units)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise GlassboostError(f"{path} cannot be read: {error}") from None
