"""A whole model: all that a model file holds, and nothing about how it was computed."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.xgboost_releases import BASELINE, Version, formulas_in, release_of
from glassboost.model.tree import Tree
from glassboost.model.weights import Weights, trees_needed

# The attribute in which an estimator lists its classes, as JSON, unless they are 0, 1, 2 and so on.
CLASSES_ATTRIBUTE = "glassboost_classes"


@dataclass(eq=False)
class Model:
    """Trees in the order round, output, parallel tree.

    objective : XGBoost's `objective` block, such as `{"name": ..., "reg_loss_param": {...}}`
    base_score : (outputs,), the intercept before the objective's link
    num_class : 0 unless the objective is multiclass
    tree_outputs : the output that each tree adds to; 0 for a tree with vector leaves
    iteration_indptr : where each round's trees start
    formulas : the parameter of that name that it was trained with; by default, `writer_version`'s
    writer_version : the XGBoost release named in the file that this was read from, if any
    lacks : the fields of `Model` and `Tree` that the file did not hold, which hold placeholders.
        "search" means that its splits were chosen on samples and scores that are lost.
    is_dart : whether its file names the booster "dart", even if all trees have the weight 1
    linear : the weights of a linear model (`gblinear`), which has no trees
    unknown : what a dump needs to predict and was not given, by the names that it is given under
    """

    schema: Schema
    objective: dict[str, Any]
    base_score: Floats
    num_class: int = 0
    boost_from_average: bool = True
    num_parallel_tree: int = 1
    trees: list[Tree] = field(default_factory=list)
    tree_outputs: list[int] = field(default_factory=list)
    iteration_indptr: list[int] = field(default_factory=lambda: [0])
    attributes: dict[str, str] = field(default_factory=dict)
    formulas: str = ""
    writer_version: Version | None = None
    lacks: frozenset[str] = frozenset()
    unknown: tuple[str, ...] = ()
    is_dart: bool = False
    linear: Weights | None = None

    def __post_init__(self) -> None:
        if not self.formulas:
            self.formulas = formulas_in(self.writer_version or BASELINE, self.objective["name"])

    @property
    def version_to_write(self) -> Version:
        """The release that a saved file names, so that a reader finds the same `formulas`."""
        return (*release_of(self.formulas), 0)

    @property
    def n_outputs(self) -> int:
        return len(self.base_score)

    @property
    def n_rounds(self) -> int:
        return self.linear.n_rounds if self.linear else len(self.iteration_indptr) - 1

    @property
    def has_weighted_trees(self) -> bool:
        """Whether dart has given any tree another weight than 1."""
        return any(tree.weight != 1 for tree in self.trees)

    @property
    def tree_weights(self) -> Floats:
        return np.array([tree.weight for tree in self.trees], np.float32)

    def require_complete(self, action: str) -> None:
        if self.unknown:
            names = " and ".join(f"`{name}`" for name in self.unknown)
            raise GlassboostError(
                f"This model cannot {action} without its {names}: it comes from a dump, which "
                "holds only trees. Pass what is lacking to `glassboost.model.files.load(path, "
                "{...})`. A `Booster` also takes `objective` and `base_score` as parameters, and "
                "a replay infers what it can from the training data."
            )

    def require_trees(self, tool: str) -> None:
        if self.linear:
            raise trees_needed(tool)

    def add_round(self, trees: Sequence[Tree], outputs: Sequence[int]) -> None:
        self.trees += trees
        self.tree_outputs += outputs
        self.iteration_indptr.append(len(self.trees))

    def reweight(self, weights: Mapping[int, float]) -> None:
        """Give some trees other weights, by their numbers.

        `trees` becomes a new list. So whoever holds the old one keeps the old weights, and can tell
        that they have changed.
        """
        trees = list(self.trees)
        for index, weight in weights.items():
            trees[index] = trees[index].with_weight(weight)
        self.trees = trees

    def tree_range(self, first_round: int, stop_round: int) -> range:
        """Return the trees of the rounds from `first_round` up to, but without, `stop_round`."""
        if not 0 <= first_round <= stop_round <= self.n_rounds:
            raise GlassboostError(
                f"The range of rounds ({first_round}, {stop_round}) is out of range: "
                f"the model has {self.n_rounds} rounds."
            )
        if self.linear:
            return range(0)
        return range(self.iteration_indptr[first_round], self.iteration_indptr[stop_round])

    def select_rounds(self, rounds: range) -> "Model":
        """Return a model of these rounds. It drops the attributes of early stopping."""
        if self.linear and rounds:
            raise GlassboostError(
                "A linear model (gblinear) cannot be sliced: it holds only the weights of its last "
                "round. To get an earlier round's, train again with fewer rounds."
            )
        selected = self.copy()
        selected.linear = self.linear and Weights.zeros(self.schema.n_columns, self.n_outputs)
        selected.trees, selected.tree_outputs, selected.iteration_indptr = [], [], [0]
        for name in ("best_iteration", "best_score", "best_ntree_limit"):
            selected.attributes.pop(name, None)
        for round_ in rounds:
            ids = self.tree_range(round_, round_ + 1)
            selected.add_round([self.trees[i] for i in ids], [self.tree_outputs[i] for i in ids])
        return selected

    def copy(self) -> "Model":
        """Return a model that can change without changing this one."""
        return replace(
            self,
            objective=copy.deepcopy(self.objective),
            base_score=self.base_score.copy(),
            trees=list(self.trees),
            tree_outputs=list(self.tree_outputs),
            iteration_indptr=list(self.iteration_indptr),
            attributes=dict(self.attributes),
        )
