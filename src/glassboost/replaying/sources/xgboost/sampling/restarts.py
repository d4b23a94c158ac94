"""Find the rounds in which a new training went on from an earlier model, by their rows."""

import math
from functools import reduce

from glassboost.replaying.draw_evidence import DrawEvidence
from glassboost.replaying.sources.xgboost.sampling import guesses
from glassboost.replaying.sources.xgboost.sampling.covers import DECISIVE, Covers, Misfit
from glassboost.replaying.sources.xgboost.sampling.rule import Rule, Start
from glassboost.replaying.sources.xgboost.sampling.walk import Sampler, sampler_for
from glassboost.replaying.trees import trees_of

# For one round, which has some ten likely ways to go on.
_CLEAR = math.log(1e-4)
# A wrong draw of the right rows has a mean misfit of about 1. Other rows give far more.
_OTHER_DATA, _FEWEST_COVERS = 4.0, 8
_TREES_OF_A_ROUND = 2


def with_restarts(rule: Rule, evidence: DrawEvidence, covers: Covers, n_rounds: int) -> Rule | None:
    """Return None if the draw of some round is not found.

    A round that is far from any sample of these rows had other data, which the replay reports.
    """
    model, total, n_lost = evidence.model, Misfit(), 0

    def after_round(sampler: Sampler, start: Start | None) -> tuple[Sampler, Misfit]:
        sampler = sampler.copy() if iteration else sampler
        sampler.begin_round(start)
        draws = list(sampler.draws(trees_of(model, iteration)))[:_TREES_OF_A_ROUND]
        misfits = (
            covers.of(iteration, index).misfit(draw.tickets, rule.threshold)
            for index, draw in enumerate(draws, model.iteration_indptr[iteration])
            if draw.tickets
        )
        return sampler, reduce(Misfit.plus, misfits)

    before, since_start = sampler_for(rule, model, evidence.data), Misfit()
    for iteration in range(n_rounds):
        after, misfit = after_round(before, None)
        # The rounds before a restart must bear out their own draw, and more so their own seed.
        may_restart = misfit.log_chance > _CLEAR > since_start.log_chance
        for start in guesses.restarts(rule, iteration, evidence) if may_restart else ():
            if start.seed != rule.starts[-1].seed and since_start.log_chance > DECISIVE:
                continue
            restarted, other = after_round(before, start)
            if other.log_chance < min(_CLEAR, misfit.log_chance + _CLEAR / 2):
                rule, after, misfit = rule.with_start(start), restarted, other
                since_start = Misfit()
                break
        if misfit.mean > _OTHER_DATA and misfit.n_covers >= _FEWEST_COVERS:
            break
        n_lost += not misfit.is_close
        if n_lost > iteration // 10:  # With other labels, a right draw may look wrong by chance.
            return None
        before, total, since_start = after, total.plus(misfit), since_start.plus(misfit)
    return rule if total.log_chance < DECISIVE else None
