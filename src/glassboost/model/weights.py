"""The weights of a linear model (`gblinear`), and their place in XGBoost's files and dumps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glassboost.events import coefficients_dtype
from glassboost.foundation.arrays import Floats, Records
from glassboost.foundation.errors import GlassboostError
from glassboost.model.fields import Fields

# Our own key in a model file. XGBoost ignores it.
_CONVERGED_ON = "glassboost_converged_on"


@dataclass(frozen=True, eq=False)
class Weights:
    """Each round replaces this object, and never changes it.

    values : (features + 1, outputs). The last row holds the biases.
    converged_on : once a round has met `tolerance`, a digest of the data and the penalties.
        Further rounds leave the weights alone for as long as the digest stays the same.
    """

    values: Floats
    n_rounds: int = 0
    converged_on: str = ""

    @classmethod
    def zeros(cls, n_features: int, n_outputs: int) -> "Weights":
        return cls(np.zeros((n_features + 1, n_outputs), np.float32))

    @classmethod
    def of_records(cls, records: Records, n_rounds: int) -> "Weights":
        return cls(np.vstack([records["weights"].T, records["bias"]]).copy(), n_rounds)

    def to_records(self) -> Records:
        """Return the array of the event `coefficients`."""
        records = np.empty(len(self.biases), coefficients_dtype(len(self.of_features)))
        records["output"] = np.arange(len(records))
        records["bias"], records["weights"] = self.biases, self.of_features.T
        return records

    @property
    def of_features(self) -> Floats:
        return self.values[:-1]

    @property
    def biases(self) -> Floats:
        return self.values[-1]


def trees_needed(tool: str) -> GlassboostError:
    return GlassboostError(f"{tool} needs trees, and a linear model (gblinear) has none.")


def read_weights(contents: Fields, n_features: int, n_outputs: int) -> Weights:
    """Read the object `gradient_booster.model`."""
    n_rounds = contents.count("boosted_rounds", 2**31 - 1, default=0)
    n_weights = (n_features + 1) * n_outputs
    # XGBoost saves no weights before the first round. The limit keeps a small file small in memory.
    if not n_rounds and not len(contents.floats("weights")) and n_weights <= 2**24:
        return Weights.zeros(n_features, n_outputs)
    values = contents.floats("weights", n_weights)
    if not np.isfinite(values).all():
        raise contents.error("weights", "has a weight that is not finite: its training diverged")
    converged_on = contents.get(_CONVERGED_ON, str, "")
    return Weights(values.reshape(n_features + 1, n_outputs), n_rounds, converged_on)


def write_weights(weights: Weights) -> dict[str, Any]:
    """Return the object `gradient_booster`."""
    contents = {"boosted_rounds": weights.n_rounds, "weights": weights.values.ravel()}
    if weights.converged_on:
        contents[_CONVERGED_ON] = weights.converged_on
    return {"model": contents, "name": "gblinear"}


def dump_weights(weights: Weights, dump_format: str) -> str:
    """Return XGBoost's dump: six digits of each number, with a feature's outputs together."""
    biases, rest = (
        [f"{value:g}" for value in part.ravel().tolist()]
        for part in (weights.biases, weights.of_features)
    )
    if dump_format == "text":
        return "\n".join(["bias:", *biases, "weight:", *rest, ""])
    if dump_format != "json":
        raise trees_needed(f"The dump format {dump_format!r}")
    bias_lines, lines = (",\n".join(f"      {text}" for text in part) for part in (biases, rest))
    return f'  {{ "bias": [\n{bias_lines}\n    ],\n    "weight": [\n{lines}\n    ]\n  }}'
