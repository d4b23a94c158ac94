"""Callbacks for `train`, `cv` and the estimators, under XGBoost's names."""

from glassboost.training.callbacks import (
    EarlyStopping,
    EvalsLog,
    EvaluationMonitor,
    LearningRateScheduler,
    TrainingCallback,
    TrainingCheckPoint,
)

__all__ = [
    "EarlyStopping",
    "EvalsLog",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "TrainingCallback",
    "TrainingCheckPoint",
]
