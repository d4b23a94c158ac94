"""The place where two runs start to differ, and the cause."""

from dataclasses import dataclass, replace

from glassboost.analysis.diff.wording import joined, paragraph
from glassboost.analysis.result import Result
from glassboost.analysis.text import sentence
from glassboost.replaying.sources.vocabulary import Wording

STAGES = ("input", "intercept", "cuts", "gradient", "sampling", "split", "leaf", "length")
_QUANTITIES = ("input", "intercept", "cuts", "gradients", "samples", "splits", "leaf values")


@dataclass(frozen=True)
class Divergence(Result):
    """A difference between two runs: its stage, its place and its cause.

    Coordinates that do not apply are None. `tree` counts within the round; `node` is A's id.

    feature : the name of the column to blame, if there is one
    path : the conditions that lead from the root to `node`
    parameters : the changed parameters that `cause` blames
    near_tie : whether the two splits were almost equally good
    verified : what was found equal before this point. None means every earlier stage.
    is_guess : whether `stage` is only the likeliest of several that fit the evidence
    """

    stage: str
    iteration: int = 0
    tree: int | None = None
    node: int | None = None
    feature: str | None = None
    cause: str = ""
    path: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    near_tie: bool = False
    verified: tuple[str, ...] | None = None
    is_guess: bool = False

    def __str__(self) -> str:
        mark = " (a guess)" if self.is_guess else ""
        lines = [f"Runs part at {self.place}, stage {self.stage}{mark}."]
        if equal := self.equal_before:
            verb = "is" if equal in (("input",), ("intercept",)) else "are"
            lines.append(sentence(f"{joined(equal, len(equal))} {verb} equal up to here"))
        return "\n".join([*lines, self.cause])

    def worded(self, wording: Wording) -> "Divergence":
        names = tuple(map(wording.vocabulary.name, self.parameters))
        return replace(self, cause=wording(self.cause), parameters=names)

    @property
    def equal_before(self) -> tuple[str, ...]:
        return _QUANTITIES[: STAGES.index(self.stage)] if self.verified is None else self.verified

    @property
    def place(self) -> str:
        parts = [f"round {self.iteration}"]
        if self.tree is not None:
            parts.append(f"tree {self.tree}")
        if self.node is not None:
            parts.append(f"node {self.node} ({', '.join(self.path) or 'the root'})")
        elif self.feature is not None and self.tree is None:
            parts.append(f"column {self.feature}")
        return ", ".join(parts)


def input_divergence(*sentences: str, feature: str | None = None) -> Divergence:
    return Divergence("input", feature=feature, cause=paragraph(*sentences))
