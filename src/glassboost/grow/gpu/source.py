"""The kernels' source, with the constants that they share with the host."""

import re
from enum import IntEnum
from functools import cache
from importlib.resources import files

from glassboost.grow import rules
from glassboost.grow.backend import HESSIAN_SHARE

# A group has THREADS threads and takes a TILE of rows, or has LANES and takes a feature's bins.
THREADS, TILE, LANES = 256, 2048, 32
# The values of a digit of the radix sort.
DIGITS = 16
# The cells that a group turns from rows into columns.
PATCH_ROWS, PATCH_COLUMNS = 128, 32
# The most that CUDA gives a group without being asked, and the least that OpenCL promises.
MOST_LOCAL_BYTES, LEAST_LOCAL_BYTES = 48 * 1024, 32 * 1024
# A group's dense rows fit in the least local memory if they have at most this many columns.
STAGED_COLUMNS = 31

_FILES = (
    "prelude",
    "sorting",
    "binning",
    "arithmetic",
    "portable_math",
    "rows",
    "histograms",
    "gains",
    "search",
    "gradients",
    "sampling",
    "prediction",
    "metrics",
    "curves",
)
_VERDICTS = ("ADMITTED", "GAMMA", "MIN_CHILD_WEIGHT", "CONSTRAINT", "NO_GAIN", "NO_CANDIDATE")

Action = IntEnum("Action", "CLEAR COPY SUBTRACT")
Loss = IntEnum("Loss", "SQUARED_ERROR LOGISTIC PSEUDO_HUBER POISSON GAMMA_DEVIANCE TWEEDIE")
Link = IntEnum("Link", "NO_LINK LOGIT_LINK LOG_LINK SOFTMAX_LINK")
Term = IntEnum(
    "Term",
    "RMSE_TERM RMSLE_TERM MAE_TERM MAPE_TERM MPHE_TERM LOGLOSS_TERM ERROR_TERM POISSON_TERM "
    "GAMMA_TERM DEVIANCE_TERM TWEEDIE_TERM MLOGLOSS_TERM MERROR_TERM",
)


def slots_within(local_bytes: int) -> int:
    """Return how many slots a group sums in local memory, leaving a little to the driver."""
    return (min(local_bytes, MOST_LOCAL_BYTES) - 512) // 16


def program(local_slots: int) -> str:
    constants = {
        "THREADS": THREADS,
        "TILE": TILE,
        "LANES": LANES,
        "DIGITS": DIGITS,
        "PATCH_ROWS": PATCH_ROWS,
        "PATCH_COLUMNS": PATCH_COLUMNS,
        "STAGED_COLUMNS": STAGED_COLUMNS,
        "LOCAL_SLOTS": local_slots,
        "HESSIAN_SHARE": HESSIAN_SHARE,
        **{name: getattr(rules, name) for name in _VERDICTS},
        **{member.name: member.value for member in (*Action, *Loss, *Link, *Term)},
    }
    return "".join(f"#define {name} {value}\n" for name, value in constants.items()) + _text()


@cache
def group_sizes() -> dict[str, int]:
    """Return each kernel's name, and the threads in each of its groups."""
    sizes = {"THREADS": THREADS, "LANES": LANES}
    return {
        name: sizes[size] for size, name in re.findall(r"^KERNEL\((\w+)\) (\w+)", _text(), re.M)
    }


def tiles_in(count: int) -> int:
    return -(-count // TILE)


def _text() -> str:
    folder = files(__package__) / "kernels"
    return "".join(
        f'#line 1 "{name}.cl"\n{(folder / f"{name}.cl").read_text("utf-8")}' for name in _FILES
    )
