"""Keep users' text from running as a formula when a CSV file is opened."""

import re

# A spreadsheet runs a cell that starts like this, unless it is a plain number or a lone sign.
_FORMULA = re.compile(r"(?![-+]?[0-9.]*\Z)\s*[-+=@\uff0b\uff0d\uff1d\uff20]")


def escape_formula(text: str) -> str:
    """Return `text`, after an apostrophe if it looks like a formula."""
    return f"'{text}" if _FORMULA.match(text) else text
