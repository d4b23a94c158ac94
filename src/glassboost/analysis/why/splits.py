"""A split that won or lost, and the path from the root to a node."""

from dataclasses import dataclass
from typing import Any

from glassboost.analysis.text import split_test
from glassboost.foundation.arrays import Records
from glassboost.trace.reader import Trace


@dataclass(frozen=True)
class Split:
    """One feature's best split of a node.

    threshold : lower values go left. None for a categorical split, whose `categories` go right.
    rejected_by : what refused it, or "" if nothing did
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
        """Return what holds in one child. By default that is "< 3" or "in {a, b}"."""
        left = not self.categories if left is None else left
        return split_test(self.threshold, self.categories, left, is_rank=self.is_rank)

    def condition(self, left: bool | None = None) -> str:
        return f"{self.feature} {self.test(left)}"

    __str__ = condition


def path_to(nodes: Records, node: int) -> list[tuple[int, bool]]:
    """Return each ancestor from the root down, and whether the path goes left there."""
    path: list[tuple[int, bool]] = []
    while 0 <= (parent := int(nodes["parent"][node])) < len(nodes) and len(path) < len(nodes):
        path.append((parent, bool(nodes["left"][parent] == node)))
        node = parent
    return path[::-1]
