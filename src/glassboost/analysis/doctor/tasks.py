"""The families of objectives that the rules treat alike."""

from glassboost.analysis.doctor import recorded
from glassboost.analysis.view import RunView

BINARY_LOG_LOSS = ("binary:logistic", "binary:logitraw")
MULTICLASS = ("multi:softprob", "multi:softmax")
# The objectives whose margin is a logit, and those whose margin is a logarithm.
LOGIT_LINK = (*BINARY_LOG_LOSS, "reg:logistic", *MULTICLASS)
LOG_LINK = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")


def is_classification(run: RunView) -> bool:
    if run.is_custom:
        return run.params()["num_class"] > 1 or len(recorded.dataset(run)["class_counts"]) == 2
    return run.objective in (*BINARY_LOG_LOSS, "binary:hinge", *MULTICLASS)
