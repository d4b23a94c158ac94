"""The names of `xgboost.collective` that tell a callback, objective or metric where it runs."""

from glassboost.cluster.job import Config
from glassboost.foundation.collective import ALONE, joined

__all__ = ["Config", "get_rank", "get_world_size", "is_distributed"]


def get_rank() -> int:
    """Return this worker's number, from 0, while it trains. Anywhere else it is 0."""
    return joined().rank


def get_world_size() -> int:
    """Return how many workers train together. Outside their training it is 1."""
    return joined().size


def is_distributed() -> bool:
    """Whether the caller runs on a worker, in a Dask or Spark training."""
    return joined() is not ALONE
