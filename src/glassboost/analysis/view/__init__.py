"""One view of a run, which every analysis reads: a trace, with how well each quantity is known."""

from glassboost.analysis.view.arrays import Columns, NodeArrays
from glassboost.analysis.view.precision import EXACT, Certainty, Tolerance
from glassboost.analysis.view.run import Row, RunView, numbers
from glassboost.analysis.view.trees import Node, TreeView

__all__ = [
    "EXACT",
    "Certainty",
    "Columns",
    "Node",
    "NodeArrays",
    "Row",
    "RunView",
    "Tolerance",
    "TreeView",
    "numbers",
]
