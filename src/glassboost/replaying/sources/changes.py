"""What a library is known to have changed between the releases of two replayed models.

A diff adds these as advice. They never decide the stage at which two runs diverge.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from glassboost.model.ensemble import Model
from glassboost.replaying.record import ReplayRecord
from glassboost.replaying.sources import LIBRARIES


@dataclass(frozen=True)
class ReplayedRun:
    """The facts that decide whether a change affects a run.

    params : those of its first round
    samples_columns : whether it is known or likely to have sampled columns
    has_schedule : whether its parameters changed from round to round
    """

    record: ReplayRecord
    model: Model
    params: Mapping[str, Any]
    samples_columns: bool
    has_schedule: bool


class KnownChange(NamedTuple):
    """A change that came after the release `last_without`, and no later than `first_with`.

    stage : where a diff finds its effect
    affects : takes the run of the older release, and says whether the change affects it
    """

    stage: str
    last_without: tuple[int, int]
    first_with: tuple[int, int]
    affects: Callable[[ReplayedRun], object]
    text: str


def known_changes(stage: str, a: ReplayedRun, b: ReplayedRun) -> list[str]:
    """Return a line of advice for each change that could make the runs diverge at `stage`."""
    library, first, second = a.record.library, a.record.writer_version, b.record.writer_version
    if library != b.record.library or library not in LIBRARIES or not (first and second):
        return []
    releases = _releases_of(library)
    older_run = a if first <= second else b
    old, new = sorted((first[:2], second[:2]))
    return [
        f"Known change: between {releases.TITLE} {_text(change.last_without)} and "
        f"{_text(change.first_with)}, {change.text}"
        for change in releases.KNOWN_CHANGES
        if change.stage == stage and old <= change.last_without and change.first_with <= new
        if change.affects(older_run)
    ]


def bin_count(record: ReplayRecord, max_bin: int) -> float:
    """Return about how many bins the trainer gave a column. Not every release read `max_bin`."""
    if record.library not in LIBRARIES:
        return max_bin
    return float(_releases_of(record.library).bin_count(record, max_bin))


def title_of(library: str) -> str:
    return str(_releases_of(library).TITLE) if library in LIBRARIES else library


def _releases_of(library: str) -> ModuleType:
    # Not through the adapter, which imports Numba: a diff of two traces starts without it.
    return import_module(f"{__package__}.{library}.releases")


def _text(release: tuple[int, int]) -> str:
    return ".".join(map(str, release))
