"""A split, won or lost, and the way down to a node."""

from dataclasses import dataclass
from typing import Any

from glassboost.analysis.why.wording import listed
from glassboost.analysis.wording import parts_missing, threshold_test
from glassboost.foundation.arrays import Records
from glassboost.trace.reader import Trace

_CATEGORY_LETTERS = 30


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

    def test(self, left: bool | None = None) -> str:
        """Return what holds on one side: by default, the side that reads more plainly."""
        if self.threshold is None:
            return f"{'not in' if left else 'in'} {{{listed(self.categories, _CATEGORY_LETTERS)}}}"
        return threshold_test(self.threshold, left is not False, self.is_rank)

    def condition(self, left: bool | None = None) -> str:
        return f"{self.feature} {self.test(left)}"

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
        takes_missing = takes_missing and not parts_missing(split.threshold)
        conditions.append(split.condition(left) + (" or missing" if takes_missing else ""))
    return conditions
