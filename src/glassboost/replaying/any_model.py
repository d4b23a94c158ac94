"""The best trace that a finished model allows: a replay, or else its predictions alone."""

from collections.abc import Mapping

from glassboost.foundation.errors import NotConvertibleError
from glassboost.replaying.columns import in_model_order
from glassboost.replaying.inputs.models import UserModel
from glassboost.replaying.inputs.rows import Rows
from glassboost.replaying.predictions import record_linear, record_own_predictions
from glassboost.replaying.run import annotate_input, replay_into
from glassboost.trace.reader import Trace
from glassboost.trace.recorder import Recorder


def record_any_model(
    recorder: Recorder, model: UserModel, train: Rows, evals: Mapping[str, Rows]
) -> Trace:
    annotate_input([recorder], train.holds_bins)
    try:
        loaded = model.read(train.matrix.schema)
    except NotConvertibleError as error:
        return record_own_predictions(recorder, model, error.cause, train, evals)
    sets = [(rows.matrix, name) for name, rows in evals.items()]
    if loaded.linear:
        sets = [(in_model_order(matrix, loaded.schema), name) for matrix, name in sets]
        return record_linear(recorder, loaded, in_model_order(train.matrix, loaded.schema), sets)
    return replay_into(recorder, model.adapter, loaded, model.given, train.matrix, sets)
