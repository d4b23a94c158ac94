"""The rows and columns that a library sampled, drawn again from a small recipe.

An adapter offers candidate recipes, `draw_search` keeps the first that the model bears out, and the
trace stores it. The adapter turns a recipe into a stream, which gives each round's samples.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `diff` reads recipes, and must start without Numba.
    from glassboost.grow.builder import KnownDraws
    from glassboost.model.tree import Tree
    from glassboost.replaying.drops import DropHistory

# It is called once for each round, from round 0 on, with the round's trees.
DrawStream = Callable[[Sequence["Tree"]], "KnownDraws"]


@dataclass(frozen=True)
class Recipe:
    """All that an adapter needs, besides the model and the data, to draw the samples again.

    rule : the adapter's own entries. Each is a string, a number, a bool or a list of integers.
    has_rows, has_columns : what its stream gives
    params : the parameters that it implies, such as `seed` and `subsample`. Those that were not
        given become inferred ones. A trace stores them as parameters, and not with the recipe.
    has_checked_rows : the adapter has confirmed the rows by counts that the model stores
    n_rounds : how many rounds it holds for, if not for all
    is_tested : the adapter has tested both the rows and the columns, so the engine need not
    is_loose : the size of its samples of columns was fitted, and may be a little too small
    drop_history : dart's drops, if they come from the same random numbers
    """

    rule: Mapping[str, Any]
    has_rows: bool
    has_columns: bool
    params: Mapping[str, Any] = field(default_factory=dict, compare=False)
    has_checked_rows: bool = field(default=False, compare=False)
    n_rounds: int | None = None
    is_tested: bool = False
    is_loose: bool = False
    drop_history: "DropHistory | None" = None

    def to_json(self) -> dict[str, Any]:
        stored = {"rule": dict(self.rule), "rows": self.has_rows, "columns": self.has_columns}
        return stored | {"rounds": self.n_rounds}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Recipe":
        return cls(stored["rule"], stored["rows"], stored["columns"], n_rounds=stored["rounds"])
