"""The search for the first divergence: stage by stage, and round by round.

Each stage is compared in one place, with the evidence that both runs have. Runs that glassboost
trained have exact digests of their gradients and samples. For a replay those are recomputed, and
say nothing about its trainer, so the node statistics that its model stores are compared instead.
"""

from dataclasses import replace

from glassboost.analysis.diff.boosting import with_ways_of_boosting
from glassboost.analysis.diff.cuts import compare_cuts, have_recorded_cuts
from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.dropout import compare_drops, compare_new_weights
from glassboost.analysis.diff.equivalent_splits import EquivalentSplits
from glassboost.analysis.diff.gradients import compare_formulas, compare_gradients
from glassboost.analysis.diff.held_out import compare_held_out_rows
from glassboost.analysis.diff.inputs import compare_inputs
from glassboost.analysis.diff.intercepts import compare_intercepts
from glassboost.analysis.diff.leaves import compare_leaves, compare_tree_weights
from glassboost.analysis.diff.lengths import compare_lengths
from glassboost.analysis.diff.linear import EQUAL_IN_EVERY_ROUND, compare_linear
from glassboost.analysis.diff.lost_search import compare_losses, compare_shapes, has_lost_search
from glassboost.analysis.diff.moved_cells import as_doubtful, nearly_equal_columns
from glassboost.analysis.diff.parameters import NO_PARAMETER
from glassboost.analysis.diff.rounds import RoundPair, has_replay
from glassboost.analysis.diff.sampling import compare_samples
from glassboost.analysis.diff.slips import compare_slips, input_slip
from glassboost.analysis.diff.splits import compare_splits
from glassboost.analysis.diff.stored_sums import compare_stored_sums
from glassboost.analysis.diff.tree_cuts import compare_tree_cuts
from glassboost.analysis.view import RunView

# A round's trees do not depend on each other, so each stage covers all of them before the next.
_STAGES_OF_A_ROUND = (
    compare_drops,
    compare_gradients,
    compare_samples,
    compare_tree_cuts,
    compare_stored_sums,
    compare_splits,
    compare_leaves,
    compare_new_weights,
)
_STAGES_WITH_A_LOST_SEARCH = (compare_losses, compare_shapes, compare_leaves)


class Search:
    """Compares two runs until it finds a divergence.

    equivalents : the splits so far that divide the same rows by a different rule
    """

    def __init__(self, a: RunView, b: RunView) -> None:
        self.a, self.b = a, b
        self.equivalents = EquivalentSplits(a, b)

    def divergences(self) -> list[Divergence]:
        """Return the first divergence, then those that are known not to follow from it."""
        a, b = self.a, self.b
        length = compare_lengths(a, b)
        if not (a.has_begun and b.has_begun):
            return [replace(length, verified=())] if length else []
        found = compare_inputs(a, b)
        if not found:
            found = self._with_equal_tables()
        elif self._may_be_only_binning(found):
            later = self._after_input()
            # Different values would show in the cuts, sums or splits, with no parameter to blame.
            if not later or later[0].parameters or later[0].stage in ("sampling", "leaf"):
                found = later
        elif names := nearly_equal_columns(found, a, b):
            found = [as_doubtful(found[0], names)]
        found = with_ways_of_boosting(found, a, b)
        if length and a.is_linear:
            is_told = any(each.stage == "length" for each in found)
            length = None if is_told else replace(length, verified=EQUAL_IN_EVERY_ROUND)
        elif length and has_replay(a, b):
            length = replace(length, verified=("input", "intercept", "trees"))
        return _present(*found, length)

    def _with_equal_tables(self) -> list[Divergence]:
        a, b = self.a, self.b
        if (slips := compare_slips(a, b)) is None:
            return self._after_input()
        # A slip that only later trees meet may be in both runs, and show in only one.
        if all(run.is_confirmed(0) for run in (a, b) if input_slip(run)):
            later = self._after_input()
            if later and later[0].parameters:
                return later
        return [slips]

    def _may_be_only_binning(self, differences: list[Divergence]) -> bool:
        """Whether the inputs may differ only because one trace has bin edges in place of values."""
        a, b = self.a, self.b
        return (
            (a.has_binned_input or b.has_binned_input)
            and not a.is_redacted
            and a.schema.n_columns == b.schema.n_columns
            and all(each.feature for each in differences)
        )

    def _after_input(self) -> list[Divergence]:
        a, b = self.a, self.b
        if a.is_linear or b.is_linear:
            return compare_linear(a, b)
        if held_out := compare_held_out_rows(a, b):
            return [held_out]
        intercept = compare_intercepts(a, b)
        cuts = None if has_lost_search(a, b) else compare_cuts(a, b)
        if intercept:
            return _present(intercept, cuts, compare_formulas(a, b))
        if cuts and not has_replay(a, b):
            return [cuts]
        # Cuts that were not recorded are a divergence only if the trees differ too.
        recorded_cuts = cuts if have_recorded_cuts(a, b) else None
        found = self._first_in_rounds()
        if found is None:
            return _present(recorded_cuts or self.equivalents.as_cuts(), compare_tree_weights(a, b))
        return [recorded_cuts or found] if found.stage == "cuts" else _present(cuts, found)

    def _first_in_rounds(self) -> Divergence | None:
        a, b = self.a, self.b
        # The rounds before a run resumed are in its model, which a private trace does not have.
        start = max(a.iterations.start, b.iterations.start) if a.is_redacted else 0
        stop = min(a.iterations.stop, b.iterations.stop)
        if has_replay(a, b) and not a.is_redacted:  # The model of an unfinished run may lag.
            stop = min(stop, a.trace.model.n_rounds, b.trace.model.n_rounds)
        stages = _STAGES_WITH_A_LOST_SEARCH if has_lost_search(a, b) else _STAGES_OF_A_ROUND
        for iteration in range(start, stop):
            rounds = RoundPair(a, b, iteration)
            for compare in stages:
                if found := compare(rounds):
                    return _with_what_is_equal(found, rounds)
            self.equivalents.add(rounds)
        # A round that failed may have recorded its gradients, and they may be why it failed.
        return compare_gradients(RoundPair(a, b, stop))


def _present(*found: Divergence | None) -> list[Divergence]:
    return [divergence for divergence in found if divergence]


def _with_what_is_equal(found: Divergence, rounds: RoundPair) -> Divergence:
    """Set `verified` to the quantities that this round's evidence shows to be equal."""
    if rounds.is_exact:
        return found
    if not rounds.is_recorded:
        resumed = max(rounds.runs, key=lambda run: run.iterations.start)
        cause = (
            f"{found.cause.removesuffix(f' {NO_PARAMETER}')} {resumed.name} resumed at round "
            f"{resumed.iterations.start}, so this tree comes from the model that it was given, "
            "whose training is not in the trace."
        )
        cuts = ["cuts"] if have_recorded_cuts(*rounds.runs) else []
        return replace(found, cause=cause, verified=("input", "intercept", *cuts, "trees"))
    if not rounds.has_stored_stats:
        return replace(found, verified=("input",))
    equal = ["input", "intercept"]
    if rounds.iteration and found.stage != "cuts":
        equal.append("earlier trees")
    if found.stage in ("split", "leaf") and rounds.has_same_layout:
        equal.append("gradient sums")
    if found.stage == "leaf":
        equal.append("splits")
    return replace(found, verified=tuple(equal))
