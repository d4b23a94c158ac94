"""The `objective` block of XGBoost's model file, in which every value is a string."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params

_UNSET = str(2**32 - 1)


class _Spelling(NamedTuple):
    write: Callable[[Any], str]
    read: Callable[[str], Any]


def _read_real(text: str) -> float:
    # The shortest decimal of the same float32: 0.7, where the file says 0.699999988.
    return float(str(np.float32(text)))


def _write_reals(values: tuple[float, ...]) -> str:
    cells = (np.format_float_scientific(np.float32(v), trim="-", exp_digits=1) for v in values)
    return f"[{','.join(cells).upper().replace('+', '')}]"


_WORD = _Spelling(str, str)
_COUNT = _Spelling(str, int)
_REAL = _Spelling(lambda value: f"{float(np.float32(value)):.9g}", _read_real)
_REALS = _Spelling(_write_reals, lambda s: tuple(map(_read_real, re.findall(r"[^\[\](),\s]+", s))))
_FLAG = _Spelling(lambda value: str(int(value)), lambda text: text.lower() in ("1", "true"))
_COUNT_OR_UNSET = _Spelling(
    lambda value: _UNSET if value is None else str(value),
    lambda text: None if text == _UNSET else int(text),
)

_SECTIONS: dict[str, dict[str, _Spelling]] = {
    "reg_loss_param": {"scale_pos_weight": _REAL},
    "softmax_multiclass_param": {"num_class": _COUNT},
    "poisson_regression_param": {"max_delta_step": _REAL},
    "tweedie_regression_param": {"tweedie_variance_power": _REAL},
    "pseudo_huber_param": {"huber_slope": _REAL},
    "quantile_loss_param": {"quantile_alpha": _REALS},
    "expectile_loss_param": {"expectile_alpha": _REALS},
    "aft_loss_param": {"aft_loss_distribution": _WORD, "aft_loss_distribution_scale": _REAL},
    "lambdarank_param": {
        "lambdarank_bias_norm": _REAL,
        "lambdarank_normalization": _FLAG,
        "lambdarank_num_pair_per_sample": _COUNT_OR_UNSET,
        "lambdarank_pair_method": _WORD,
        "lambdarank_score_normalization": _FLAG,
        "lambdarank_unbiased": _FLAG,
        "ndcg_exp_gain": _FLAG,
    },
}

ALIASES = {"reg:linear": "reg:squarederror"}


def block_of(name: str, section: str | None, params: Params) -> dict[str, Any]:
    if section is None:
        return {"name": name}
    fields = {key: kind.write(getattr(params, key)) for key, kind in _SECTIONS[section].items()}
    return {"name": name, section: fields}


def params_of_block(block: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters that a model file's objective block holds, as a user would give them.

    Sections that XGBoost has since dropped, such as `lambda_rank_param`, do not affect predictions
    and are passed over.
    """
    name = block.get("name")
    if not isinstance(name, str):
        raise GlassboostError("The model file's objective has no name.")
    params: dict[str, Any] = {"objective": ALIASES.get(name, name)}
    for section, kinds in _SECTIONS.items():
        fields = block.get(section, {})
        try:
            params |= {key: kinds[key].read(str(v)) for key, v in fields.items() if key in kinds}
        except (AttributeError, ValueError):
            raise GlassboostError(f"The model file has a damaged {section}: {fields!r}.") from None
    return {key: value for key, value in params.items() if value is not None}
