"""What a replay found out, as stored in a trace's manifest under `details.replay`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from glassboost.replaying.draws import Recipe
from glassboost.replaying.slip import Slip


class Agreement(NamedTuple):
    """How many stored numbers of one kind were compared with the data, and how many agree."""

    checked: int
    agree: int


class Disagreement(NamedTuple):
    """A stored "cover", "gain" or "leaf" (the `quantity`) that the data does not reproduce."""

    iteration: int
    tree: int
    node: int
    quantity: str

    def __str__(self) -> str:
        return f"{self.quantity} at round {self.iteration}, tree {self.tree}, node {self.node}"


@dataclass(frozen=True)
class ReplayRecord:
    """The facts that the other tools need in order to judge a replayed run.

    library : the library that the model comes from, named as its package in `sources`
    writer_version : the release of that library that saved the model, if the file says
    lacks : the fields of `Model` and `Tree` that the file did not hold, such as "cover"
    given : the names of the parameters that were given, and not contradicted by the model
    inferred : the parameters that were worked out from the model
    library_params : the parameters that glassboost's trainer does not have, given or inferred
    drops_trees : whether the model is dart
    drops : for dart, the trees that each round dropped, if they could be recovered
    confirmed_rounds : the rounds whose trees were fitted to the trace's gradients, on known rows
    agreement : by "cover", "gain" and "leaf"
    draws : how the rows and columns were sampled, if that could be recovered
    slip : why the data does not fit the model, if one of the usual slips explains it
    unverifiable : what the model was trained with that a replay does not follow, if anything
    asked_rounds : how many rounds the training was asked for, or 0 if that is not known
    """

    library: str
    writer_version: tuple[int, ...] | None
    lacks: frozenset[str]
    given: frozenset[str]
    inferred: Mapping[str, Any]
    library_params: Mapping[str, Any]
    drops_trees: bool
    drops: tuple[tuple[int, ...], ...] | None
    confirmed_rounds: tuple[range, ...]
    agreement: Mapping[str, Agreement]
    first_disagreement: Disagreement | None
    draws: Recipe | None = None
    slip: Slip | None = None
    unverifiable: str = ""
    asked_rounds: int = 0

    @property
    def tree_method(self) -> str | None:
        """Return "exact", "approx" or "hist", or None if it is not known."""
        return self.library_params.get("tree_method")

    @property
    def guesses_subsample(self) -> bool:
        """Whether `subsample` stands for covers that are too small, which has other causes too."""
        return self.inferred.get("subsample", 1) != 1 and not (self.draws and self.draws.has_rows)

    def is_confirmed(self, iteration: int) -> bool:
        return any(iteration in span for span in self.confirmed_rounds)

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> "ReplayRecord | None":
        """Read a manifest that `trace` has validated. A run that glassboost trained gives None."""
        stored = manifest["details"].get("replay")
        if stored is None or manifest["origin"] == "training":
            return None
        (library,) = (key.removesuffix("_params") for key in stored if key.endswith("_params"))
        version, drops = stored["writer_version"], stored["drops"]
        first = stored["first_disagreement"]
        return cls(
            library=library,
            writer_version=tuple(version) if version else None,
            lacks=frozenset(stored["lacks"]),
            given=frozenset(stored["given"]),
            inferred=stored["inferred"],
            library_params=stored[f"{library}_params"],
            drops_trees=stored["drops_trees"],
            drops=None if drops is None else tuple(map(tuple, drops)),
            confirmed_rounds=tuple(range(*span) for span in stored["confirmed_rounds"]),
            agreement={
                name: Agreement(counts["checked"], counts["agree"])
                for name, counts in stored["agreement"].items()
            },
            first_disagreement=first and Disagreement(*map(first.get, Disagreement._fields)),
            draws=Recipe.from_json(stored["draws"]) if "draws" in stored else None,
            slip=Slip(*map(stored["slip"].get, Slip._fields)) if "slip" in stored else None,
            unverifiable=stored.get("unverifiable", ""),
            asked_rounds=stored.get("asked_rounds", 0),
        )

    def to_details(self) -> dict[str, Any]:
        """Return the manifest's `details`, from which `of` reads this record back."""
        first = self.first_disagreement
        stored: dict[str, Any] = {
            "writer_version": self.writer_version,
            "lacks": sorted(self.lacks),
            "given": sorted(self.given),
            "inferred": dict(self.inferred),
            f"{self.library}_params": dict(self.library_params),
            "drops_trees": self.drops_trees,
            "drops": self.drops,
            "confirmed_rounds": [[span.start, span.stop] for span in self.confirmed_rounds],
            "agreement": {name: counts._asdict() for name, counts in self.agreement.items()},
            "first_disagreement": first._asdict() if first else None,
        }
        if self.unverifiable:
            stored["unverifiable"] = self.unverifiable
        if self.asked_rounds:
            stored["asked_rounds"] = self.asked_rounds
        if self.slip:
            stored["slip"] = self.slip._asdict() | {"is_guess": self.slip.is_guess}
        return {"replay": stored | ({"draws": self.draws.to_json()} if self.draws else {})}
