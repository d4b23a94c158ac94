"""The largest input that fits the integer types of the kernels."""

from glassboost.foundation.errors import GlassboostError

MAX_ROWS = 2**31 - 1
MAX_COLUMNS = 2**27
# Codes are stored as float32, which holds every whole number up to here.
MAX_CATEGORIES = 2**24
# Both `max_bin` and the size of a histogram: all bins, and a slot a feature for missing values.
MAX_BINS = 2**31 - 1


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise GlassboostError(f"{count:,} {what} are too many: the limit is {limit:,}.")


def check_shape(n_rows: int, n_columns: int) -> None:
    check_limit(n_rows, MAX_ROWS, "rows")
    check_limit(n_columns, MAX_COLUMNS, "columns")
