"""Two trees, walked side by side. Nodes are paired by the rows that they hold, not by their ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.analysis.text import split_test
from glassboost.data.schema import Schema
from glassboost.model.tree import Tree


@dataclass(frozen=True)
class TreeView:
    """`column(name)` gives a column of the `nodes` table, with None for what is not known."""

    column: Callable[[str], Sequence[Any]]
    schema: Schema
    is_recorded: bool
    is_redacted: bool = False

    @classmethod
    def of_table(cls, nodes: pa.Table, schema: Schema, is_redacted: bool) -> "TreeView":
        @cache
        def column(name: str) -> Sequence[Any]:
            return nodes[name].to_pylist() if name in nodes.schema.names else [None] * len(nodes)

        return cls(column, schema, True, is_redacted)

    @classmethod
    def of_model(cls, tree: Tree, schema: Schema) -> "TreeView":
        names = ("left", "right", "parent", "feature", "threshold", "default_left", "gain")
        columns = {name: getattr(tree, name).tolist() for name in names}
        columns["hess"] = tree.cover.tolist()
        columns["leaf_value"] = (
            tree.value if tree.value.shape[1] > 1 else tree.value[:, 0]
        ).tolist()
        columns["categories"] = [[] for _ in tree.left]
        for node, codes in tree.categories.items():
            known = schema.categories.get(columns["feature"][node])
            columns["categories"][node] = [str(known[code] if known else code) for code in codes]
        unknown = [None] * len(tree.left)
        return cls(lambda name: columns.get(name, unknown), schema, False)

    @property
    def root(self) -> "Node":
        return Node(self, 0)


@dataclass(frozen=True, slots=True)
class Node:
    tree: TreeView
    id: int

    def __getitem__(self, name: str) -> Any:
        return self.tree.column(name)[self.id]

    @property
    def is_leaf(self) -> bool:
        return bool(self["left"] < 0)

    @property
    def children(self) -> tuple["Node", "Node"]:
        return Node(self.tree, self["left"]), Node(self.tree, self["right"])

    @property
    def ancestors(self) -> list["Node"]:
        """From the root down."""
        line = [self]
        while line[-1].id:
            line.append(Node(self.tree, line[-1]["parent"]))
        return line[:0:-1]

    @property
    def feature_name(self) -> str:
        return self.tree.schema.name(self["feature"])

    @property
    def rule(self) -> tuple[Any, ...]:
        """All that decides which way a row goes."""
        return self["feature"], self["categories"] or self["threshold"], self["default_left"]

    @property
    def path(self) -> tuple[str, ...]:
        line = [*self.ancestors, self]
        steps = pairwise(line)
        return tuple(above.condition(below.id == above["left"]) for above, below in steps)

    def condition(self, goes_left: bool = True) -> str:
        """Return what the rows of one child have in common, such as "age < 41.5"."""
        test = split_test(
            self["threshold"],
            self["categories"],
            goes_left,
            is_rank=self.tree.is_redacted,
            or_missing=self["default_left"] == goes_left and bool(np.any(self["missing_hess"])),
        )
        return f"{self.feature_name} {test}"


Pair = tuple[Node, Node]


@dataclass
class Walk:
    """Each list of pairs has the shallowest first. Nothing below a parting is visited.

    partings : the nodes that part their rows differently, or of which only one is a leaf
    n_restated : how many splits part the same rows by another rule
    """

    visited: list[Pair] = field(default_factory=list)
    partings: list[Pair] = field(default_factory=list)
    leaves: list[Pair] = field(default_factory=list)
    n_restated: int = 0

    def first_parting(self) -> Pair | None:
        """Return the one that was decided first. Children are numbered in the order of growth."""

        def turn(pair: Pair) -> tuple[int, bool, int]:
            # A leaf that `max_leaves` stopped has only lost its turn to another parting.
            is_crowded_out = any(node["stop_reason"] == "max_leaves" for node in pair)
            first_child = min(node["left"] for node in pair if not node.is_leaf)
            return first_child, is_crowded_out, pair[0].id

        return min(self.partings, key=turn, default=None)


def walk(a: TreeView, b: TreeView) -> Walk:
    found = Walk([(a.root, b.root)])
    for pair in found.visited:  # It grows as it is read.
        x, y = pair
        if x.is_leaf and y.is_leaf:
            found.leaves.append(pair)
        elif x.is_leaf or y.is_leaf or not (children := _paired_children(x, y)):
            found.partings.append(pair)
        else:
            found.visited += children
            found.n_restated += x.rule != y.rule
    return found


def _paired_children(x: Node, y: Node) -> list[Pair]:
    """Return nothing if the splits part the rows differently. A mirror image does not."""
    (x_left, x_right), (y_left, y_right) = x.children, y.children
    straight = [(x_left, y_left), (x_right, y_right)]
    if not (x.tree.is_recorded and y.tree.is_recorded):
        # A model does not say which rows a node held, but other rows would hardly gain the same.
        same_gain = x["gain"] == y["gain"] and np.allclose(
            np.sum(x_left["hess"]), np.sum(y_left["hess"]), rtol=1e-6, atol=0
        )
        return straight if x.rule == y.rule or same_gain else []
    for pairs in (straight, [(x_left, y_right), (x_right, y_left)]):
        if _hold_same_rows(*pairs[0]) and _hold_same_rows(*pairs[1]):
            return pairs
    return []


def _hold_same_rows(x: Node, y: Node) -> bool:
    if x["row_digest"] and y["row_digest"]:
        return bool(x["row_digest"] == y["row_digest"])
    # A private trace of version 1 withholds the digest of a single row.
    return all(x[name] == y[name] for name in ("n_rows", "grad", "hess"))
