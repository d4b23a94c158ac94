"""What a diff needs to know of CatBoost's releases."""

from glassboost.replaying.record import ReplayRecord
from glassboost.replaying.sources.changes import KnownChange

TITLE = "CatBoost"
KNOWN_CHANGES: tuple[KnownChange, ...] = ()


def bin_count(record: ReplayRecord, max_bin: int) -> float:
    return max_bin
