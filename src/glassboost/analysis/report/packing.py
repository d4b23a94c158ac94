"""Keeps the page small: rounds numbers, and compresses the parts that it shows on demand."""

import base64
import gzip
import json
import math
from typing import Any

import numpy as np


def rounded(values: Any, digits: int = 4) -> list[float | None]:
    """Return a flat list of short numbers. What is not finite becomes None."""
    return [
        float(f"{value:.{digits}g}") if math.isfinite(value) else None
        for value in np.ravel(values).tolist()
    ]


def evenly(count: int, limit: int) -> list[int]:
    """Return at most `limit` of the positions below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int).tolist()


def pack(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()
