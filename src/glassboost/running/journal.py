"""The list of a script's fits, which all its processes add to, and the choice of those to keep."""

import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from glassboost.foundation.errors import GlassboostError

# Up to so many fits from one place are a few models, which are all kept. More are a search.
FEW = 10
MOST_TRACES = 30


class Fit(NamedTuple):
    """name : that of its trace's folder beside the journal

    title : what was called, such as "XGBClassifier" or "lightgbm.cv"
    `callers.Caller` describes the other fields.
    """

    name: str
    library: str
    title: str
    site: str
    line: str
    is_search: bool

    def __str__(self) -> str:
        return f"{self.title} at {self.line}" if self.line else self.title


class Journal:
    """A temporary folder, which is made at the first fit. Traces wait there for their numbers."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    def add(self, fit: Fit) -> None:
        """Each process has its own file. A fit's name starts with its time, which orders them."""
        self.folder.mkdir(0o700, exist_ok=True)
        with (self.folder / f"{os.getpid()}.fits").open("a", encoding="utf-8") as file:
            file.write(f"{json.dumps(fit)}\n")

    def fits(self) -> list[Fit]:
        texts = (path.read_text("utf-8") for path in self.folder.glob("*.fits"))
        # A worker that was killed may have left half a line.
        return sorted(Fit(*json.loads(line)) for text in texts for line in text.split("\n")[:-1])

    def takes_turn(self, fit: Fit) -> bool:
        """Whether `fit` is among the first from its site, in all processes."""
        self.folder.mkdir(0o700, exist_ok=True)
        for turn in range(1 if fit.is_search else FEW):
            try:
                (self.folder / f"{fit.site}.{turn}").touch(exist_ok=False)
            except FileExistsError:
                continue
            return True
        return False

    def trace_of(self, fit: Fit) -> Path:
        return self.folder / fit.name

    def add_note(self, fit: Fit, text: str) -> None:
        with (self.folder / f"{fit.name}.notes").open("a", encoding="utf-8") as file:
            file.write(f"{json.dumps(text)}\n")

    def notes(self, fit: Fit) -> list[str]:
        path = self.folder / f"{fit.name}.notes"
        lines = path.read_text("utf-8").split("\n")[:-1] if path.exists() else []
        return list(dict.fromkeys(map(json.loads, lines)))


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, GlassboostError) else f"{type(error).__name__}: {error}"


def by_site(fits: Sequence[Fit]) -> list[list[Fit]]:
    groups: dict[str, list[Fit]] = {}
    for fit in fits:
        groups.setdefault(fit.site, []).append(fit)
    return list(groups.values())


def are_many(group: Sequence[Fit]) -> bool:
    return group[0].is_search or len(group) > FEW


def chosen(fits: Sequence[Fit], at_hand: Collection[str]) -> list[Fit]:
    """Return the fits to keep, in order. Of many from one site, that is the last one `at_hand`.

    It is none of them if the script goes on to a final fit with the same library.
    """
    last = {fit.library: fit.name for fit in fits if not fit.is_search}
    kept = []
    for group in by_site(fits):
        if not are_many(group):
            kept += group
        elif last.get(group[0].library, "") <= group[-1].name:
            kept += [fit for fit in group if fit.name in at_hand][-1:]
    return sorted(kept)[-MOST_TRACES:]
