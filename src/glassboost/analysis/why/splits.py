"""A split, won or lost, and the way down to a node."""

from dataclasses import dataclass
from typing import Any

from glassboost.analysis.text import split_test
from glassboost.foundation.arrays import Records
from glassboost.trace.reader import Trace


@dataclass(frozen=True)
class Split:
    """One feature's best way to part a node's rows.

    threshold : lower values go left. None for a categorical split, whose `categories` go right.
    rejected_by : what forbade it, or "" if nothing did
    margin : how much less it gains than the split that it is compared with
    is_rank : whether `threshold` is the number of a cut, as in a private trace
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

    def test(self, left: bool | None = None, or_missing: bool = False) -> str:
        """Return what holds in one child. By default that is "< 3" or "in {a, b}"."""
        left = not self.categories if left is None else left
        return split_test(
            self.threshold, self.categories, left, is_rank=self.is_rank, or_missing=or_missing
        )

    def condition(self, left: bool | None = None, or_missing: bool = False) -> str:
        return f"{self.feature} {self.test(left, or_missing)}"

    __str__ = condition


def turns_to(nodes: Records, node: int) -> list[tuple[int, bool]]:
    """Return each ancestor from the root down, and whether the way goes left there."""
    turns: list[tuple[int, bool]] = []
    while 0 <= (parent := int(nodes["parent"][node])) < len(nodes) and len(turns) < len(nodes):
        turns.append((parent, bool(nodes["left"][parent] == node)))
        node = parent
    return turns[::-1]


def conditions_of(nodes: Records, node: int, trace: Trace) -> list[str]:
    """Return what is true of the rows that reach `node`."""
    conditions = []
    for parent, left in turns_to(nodes, node):
        split = Split.of(nodes[parent], trace)
        takes_missing = split.default_left == left and nodes["missing_hess"][parent].any()
        conditions.append(split.condition(left, takes_missing))
    return conditions
