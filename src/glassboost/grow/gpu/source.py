"""The kernels' source, with the constants that they share with the host."""

import re
from enum import IntEnum
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from glassboost.grow import rules
from glassboost.grow.backend import HESSIAN_SHARE

# A group has THREADS threads and takes a TILE of rows, or has LANES and takes a feature's bins.
THREADS, TILE, LANES = 256, 2048, 32
# The rows that one thread sends down a tree, and the fewest that a group is given to sum.
WALKS, LEAST_SUMMED = 4, 1024
# The default 256 bins, and one code for missing values.
NARROW_CODES = 257
# The `last_left` of a route that lists its codes.
CATEGORICAL = -2
# The values of a digit of the radix sort.
DIGITS = 16
# The cells that a group turns from rows into columns.
PATCH_ROWS, PATCH_COLUMNS = 128, 32
# The most that CUDA gives a group without being asked, and the least that OpenCL promises.
MOST_STATIC_BYTES, LEAST_LOCAL_BYTES = 48 * 1024, 32 * 1024
# A group's dense rows fit in the least local memory if they have at most this many columns.
STAGED_COLUMNS = 31

_FILES = (
    "prelude",
    "sorting",
    "binning",
    "arithmetic",
    "portable_math",
    "tables",
    "rows",
    "histograms",
    "gains",
    "search",
    "children",
    "gradients",
    "sampling",
    "prediction",
    "metrics",
    "curves",
)
_VERDICTS = ("ADMITTED", "GAMMA", "MIN_CHILD_WEIGHT", "CONSTRAINT", "NO_GAIN", "NO_CANDIDATE")

Loss = IntEnum("Loss", "SQUARED_ERROR LOGISTIC PSEUDO_HUBER POISSON GAMMA_DEVIANCE TWEEDIE")
Link = IntEnum("Link", "NO_LINK LOGIT_LINK LOG_LINK SOFTMAX_LINK")
Term = IntEnum(
    "Term",
    "RMSE_TERM RMSLE_TERM MAE_TERM MAPE_TERM MPHE_TERM LOGLOSS_TERM ERROR_TERM POISSON_TERM "
    "GAMMA_TERM DEVIANCE_TERM TWEEDIE_TERM MLOGLOSS_TERM MERROR_TERM",
)


class LocalSizes(NamedTuple):
    """slots, block : how many slots of any features, or narrow features, a group sums at once
    sum_threads : the threads that share a block
    """

    slots: int
    block: int
    sum_threads: int

    @classmethod
    def within(cls, local_bytes: int, most_threads: int = THREADS) -> "LocalSizes":
        room = local_bytes - 512  # A little is left to the driver.
        block = next((block for block in (16, 8) if 16 * NARROW_CODES * block <= room), 4)
        slots = min(room, MOST_STATIC_BYTES - 512) // 16
        return cls(slots, block, min(most_threads, 32 * block) if block > 8 else THREADS)

    @property
    def block_bytes(self) -> int:
        return 16 * NARROW_CODES * self.block


def program(sizes: LocalSizes) -> str:
    constants = {
        "THREADS": THREADS,
        "TILE": TILE,
        "LANES": LANES,
        "DIGITS": DIGITS,
        "PATCH_ROWS": PATCH_ROWS,
        "PATCH_COLUMNS": PATCH_COLUMNS,
        "STAGED_COLUMNS": STAGED_COLUMNS,
        "WALKS": WALKS,
        "LEAST_SUMMED": LEAST_SUMMED,
        "NARROW_CODES": NARROW_CODES,
        "CATEGORICAL": f"({CATEGORICAL})",
        "LOCAL_SLOTS": sizes.slots,
        "BLOCK": sizes.block,
        "SUM_THREADS": sizes.sum_threads,
        "HESSIAN_SHARE": HESSIAN_SHARE,
        **{name: getattr(rules, name) for name in _VERDICTS},
        **{member.name: member.value for member in (*Loss, *Link, *Term)},
    }
    return "".join(f"#define {name} {value}\n" for name, value in constants.items()) + _text()


@cache
def group_sizes(local: LocalSizes) -> dict[str, int]:
    """Return each kernel's name, and the threads in each of its groups."""
    sizes = {"THREADS": THREADS, "LANES": LANES, "SUM_THREADS": local.sum_threads}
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
