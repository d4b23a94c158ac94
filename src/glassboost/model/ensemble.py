"""A whole model: all that a model file holds, and nothing about how it was computed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from glassboost.arrays import Floats
from glassboost.data.schema import Schema
from glassboost.model.tree import Tree


@dataclass(eq=False)
class Model:
    """Trees in the order round, output, parallel tree.

    objective : XGBoost's `objective` block, such as `{"name": ..., "reg_loss_param": {...}}`
    base_score : (outputs,), the intercept before the objective's link
    num_class : 0 unless the objective is multiclass
    tree_outputs : the output that each tree adds to; 0 for a tree with vector leaves
    iteration_indptr : where each round's trees start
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

    @property
    def n_outputs(self) -> int:
        return len(self.base_score)

    @property
    def n_rounds(self) -> int:
        return len(self.iteration_indptr) - 1

    def add_round(self, trees: Sequence[Tree], outputs: Sequence[int]) -> None:
        self.trees += trees
        self.tree_outputs += outputs
        self.iteration_indptr.append(len(self.trees))
