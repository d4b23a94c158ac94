"""A split that won or lost, and the path from the root to a node."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from glassboost.analysis.text import GUESSED_CUT, split_test
from glassboost.analysis.view import RunView
from glassboost.foundation.arrays import Records
from glassboost.trace.reader import Trace


@dataclass(frozen=True)
class Split:
    """One feature's best split of a node.

    threshold : lower values go left. None for a categorical split, whose `categories` go right.
    rejected_by : what refused it, or "" if nothing did
    margin : how much less it gains than the split that it is compared with
    is_rank : whether `threshold` is the number of a cut, as in a private trace
    is_cut_guessed : whether a replay found it at a cut that the trainer may never have had
    """

    feature: str
    threshold: float | None
    categories: tuple[str | int, ...]
    default_left: bool
    gain: float
    left_hess: float
    right_hess: float
    rejected_by: str = ""
    margin: float = 0.0
    is_rank: bool = False
    is_cut_guessed: bool = False

    @classmethod
    def of(cls, record: Any, trace: Trace, rejected_by: str = "", best: Any = None) -> "Split":
        """Read the split fields of a node's or a candidate's record."""
        categories = tuple(record["categories"])
        return cls(
            trace.schema.name(int(record["feature"])),
            None if categories else float(record["threshold"]),
            categories,
            bool(record["default_left"]),
            float(record["gain"]),
            float(record["left_hess"]),
            float(record["right_hess"]),
            str(rejected_by),
            0.0 if best is None else float(best["gain"]) - float(record["gain"]),
            trace.is_redacted,
        )

    def marked(self, run: RunView, iteration: int, tree: int, column: int) -> "Split":
        """Return this split of the feature `column`, with `is_cut_guessed` set."""
        if self.threshold is None:
            return self
        is_guessed = run.guessed_cuts.has(iteration, tree, int(column), self.threshold)
        return replace(self, is_cut_guessed=is_guessed)

    @property
    def cell(self) -> str:
        """The split for a table, whose footnote explains the mark."""
        return f"{self} *" if self.is_cut_guessed else str(self)

    @property
    def caveat(self) -> str:
        """What follows a statement about the split's gain."""
        return f", {GUESSED_CUT}" if self.is_cut_guessed else ""

    def test(self, left: bool | None = None) -> str:
        """Return what holds in one child. By default that is "< 3" or "in {a, b}"."""
        left = not self.categories if left is None else left
        return split_test(self.threshold, self.categories, left, is_rank=self.is_rank)

    def condition(self, left: bool | None = None) -> str:
        return f"{self.feature} {self.test(left)}"

    __str__ = condition


def footnote(splits: Iterable[Split]) -> list[str]:
    """Return the line that explains the marks among these splits' cells, if there are any."""
    return [f"* Found {GUESSED_CUT}."] if any(split.is_cut_guessed for split in splits) else []


def path_to(nodes: Records, node: int) -> list[tuple[int, bool]]:
    """Return each ancestor from the root down, and whether the path goes left there."""
    path: list[tuple[int, bool]] = []
    while 0 <= (parent := int(nodes["parent"][node])) < len(nodes) and len(path) < len(nodes):
        path.append((parent, bool(nodes["left"][parent] == node)))
        node = parent
    return path[::-1]
