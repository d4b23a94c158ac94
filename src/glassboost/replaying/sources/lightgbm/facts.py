"""What a replay needs of a LightGBM model, beyond a `Model`'s fields. It is a model attribute."""

import base64
import json
from typing import Any, NamedTuple

import numpy as np

from glassboost.foundation.arrays import Doubles
from glassboost.foundation.errors import GlassboostError
from glassboost.model.ensemble import Model

ATTRIBUTE = "glassboost_lightgbm"
_VERSION = 1


class Facts(NamedTuple):
    """objective : LightGBM's name for it, or "custom"
    sigmoid : our margins are this many times LightGBM's
    rate : the learning rate of the first tree that shows it
    unused : the features that it could not split, and so did not sample from
    binned_codes : by categorical feature, the codes that have a bin
    root_rows : the size of each of the first rounds' bags
    fewest_rows : those of the smallest leaf, or LightGBM's default limit if there is no split
    draw_order : a character for each split, see `draws.order_of_draws`
    leaves : for an objective whose gradients are signs, the leaves in float64, as Base64
    percentiles : the rule by which such leaves were found, see `percentiles.RULES`
    """

    objective: str
    is_sqrt: bool
    is_averaged: bool
    sigmoid: float
    rate: float | None
    unused: list[int]
    binned_codes: dict[str, list[int]]
    root_rows: list[int]
    fewest_rows: int
    draw_order: str = ""
    leaves: str = ""
    percentiles: str = ""

    @classmethod
    def of(cls, model: Model) -> "Facts":
        try:
            stored: dict[str, Any] = json.loads(model.attributes[ATTRIBUTE])
            if stored.pop("version") != _VERSION:
                raise ValueError("its version is unknown, so upgrade glassboost")
            return cls(**stored)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise GlassboostError(f"The model's {ATTRIBUTE!r} cannot be read: {error}.") from None

    def to_attributes(self) -> dict[str, str]:
        stored = {"version": _VERSION, **self._asdict()}
        return {ATTRIBUTE: json.dumps(stored, separators=(",", ":"))}

    def with_leaves(self, by_node: Doubles) -> "Facts":
        return self._replace(leaves=base64.b64encode(by_node.astype("<f8").tobytes()).decode())

    def values_by_tree(self, model: Model) -> list[Doubles]:
        """Return the float64 value of each node. Those of the first tree include the intercept."""
        values = np.frombuffer(base64.b64decode(self.leaves), "<f8")
        return np.split(values, np.cumsum([tree.n_nodes for tree in model.trees]))[:-1]
