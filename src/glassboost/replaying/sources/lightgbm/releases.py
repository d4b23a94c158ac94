"""A model file of LightGBM names only its format, so no change between releases is known."""

from glassboost.replaying.record import ReplayRecord
from glassboost.replaying.sources.changes import KnownChange

TITLE = "LightGBM"
KNOWN_CHANGES: tuple[KnownChange, ...] = ()


def bin_count(record: ReplayRecord, max_bin: int) -> float:
    return max_bin
