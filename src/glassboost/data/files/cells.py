"""Parse one cell of text in every way that fits it. `column_types` chooses among those ways."""

import functools
import math
import re
import unicodedata
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from glassboost.data.files.units import CURRENCY, MEASURES

Kind = Literal["missing", "number", "boolean", "date", "time", "text"]

MISSING = frozenset(
    ("", "NA", "N/A", "n/a", "N/a", "?", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
)
# Missing among numbers or dates, in any letter case. Among words they may be a category's name.
_PLACEHOLDERS = frozenset(
    {word.lower() for word in MISSING}
    | {"none", "nil", "nat", "n.a.", "n.a", "missing", "(null)", "(blank)", "-nan", "#na"}
    | {"-", "--", "---", "\N{EM DASH}", ".", "..", "..."}
)

_NUMBER = re.compile(
    rf"'?(?P<before>[-+(]?) ?(?P<currency>{CURRENCY})? ?(?P<after>[-+(]?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]+)?(?P<close>[-)]?)"
    rf"(?: ?(?P<unit>{CURRENCY}|{MEASURES})| (?P<word>[^\W\d][^\s\d()]{{0,9}}))?(?P<end>\)?)"
)
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:[{group}][0-9]{{2}})+[{group}][0-9]{{3}})(?:[{mark}][0-9]*)?"
    )
    for mark, group in ((".", ","), (",", "."))
}
_TO_ASCII = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # Full-width forms.
    **dict.fromkeys((0x2010, 0x2011, 0x2012, 0x2013, 0x2212), ord("-")),
    0x2019: ord("'"),
}
_INVISIBLE = dict.fromkeys((0x00, 0x1A, 0x200B, 0x200E, 0x200F, 0xFEFF))

_CLOCK = (
    r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:[.,][0-9]+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<zone>[-+][0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?"
)
_TIME = re.compile(_CLOCK)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/.年]|\.? )"
    r"(?P<b>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/.月]|[.,]? )(?P<c>[0-9]{1,4})日?"
    rf"(?:(?:t|,? ){_CLOCK})?"
)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
SECONDS_A_DAY = 86_400


class Cell(NamedTuple):
    """A cell's value under each convention, or None where it cannot be read that way.

    Numbers have two conventions: a decimal point and a decimal comma. Dates, in days since 1970,
    have three: day first, month first and year first. Times of day are in seconds.
    """

    kind: Kind
    values: tuple[float | None, ...] = (None, None, None)
    unit: str = ""


def tidy(text: str) -> str:
    """Strip spaces and invisible characters, and normalise Unicode."""
    if text.isascii():
        return text.strip(" \t\r\n\0\x1a").replace("\r\n", "\n")
    text = unicodedata.normalize("NFC", text).translate(_INVISIBLE).replace("\r\n", "\n")
    return re.sub("[\u00a0\u2007\u2009\u202f\u3000]", " ", text).strip()


def folded(name: str) -> str:
    """A key for comparing names that ignores letter case, spacing and a final full stop."""
    plain = " ".join(unicodedata.normalize("NFKC", tidy(name)).casefold().split())
    return plain.rstrip(".") or plain


def column_key(name: str) -> str:
    """Like `folded`, but also ignores word separators: "Body Mass" equals "body_mass".

    It ignores the "#" with which NumPy and others start a header.
    """
    return re.sub(r"(?<=\w)[-_. ]+(?=[^\W_])", " ", re.sub(r"^# ?(?=\w)", "", folded(name)))


@functools.lru_cache(maxsize=1 << 16)
def read_cell(text: str) -> Cell:
    text = tidy(text)
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    lower = text.lower()
    if lower in _PLACEHOLDERS:
        return Cell("missing")
    if lower in ("true", "false"):
        return Cell("boolean", (float(lower == "true"),) * 2)
    if lower.lstrip("+-") in ("inf", "infinity", "∞"):
        return Cell("number", (-math.inf if lower[0] == "-" else math.inf,) * 2)
    return _number(text) or _date(lower) or _time(lower) or Cell("text")


def lacks_century(date: str) -> bool:
    """Whether a date's year is one from 50 to 68, which programs put in different centuries."""
    match = _DATE.fullmatch(tidy(date).translate(_TO_ASCII).lower())
    ends = match.group("a", "c") if match else ()
    return any(len(part) == 2 and "50" <= part <= "68" for part in ends)


def _number(text: str) -> Cell | None:
    match = _NUMBER.fullmatch(text)
    if not match:
        return None
    sign = _SIGNS.get("".join(match.group("before", "after", "close", "end")))
    digits, exponent = match["digits"], match["exponent"] or ""
    point, comma = _magnitude(digits, exponent, "."), _magnitude(digits, exponent, ",")
    if sign is None or (point is None and comma is None):
        return None
    word = match["word"] or ""  # "1 year" and "2 years" share a unit.
    unit = (match["currency"] or "") + (match["unit"] or word.lower().removesuffix("s") or word)
    return Cell("number", (point and sign * point, comma and sign * comma), unit)


def _magnitude(digits: str, exponent: str, mark: str) -> float | None:
    if not _DIGITS[mark].fullmatch(digits):
        return None
    ungrouped = re.sub(f"[^0-9{mark}]", "", digits)
    if exponent and ungrouped != digits:
        return None  # Nobody groups thousands before an exponent.
    return float(ungrouped.replace(mark, ".") + exponent)


def _date(text: str) -> Cell | None:
    match = _DATE.fullmatch(text)
    if not match:
        return None
    a, b, c = match.group("a", "b", "c")
    seconds = _seconds(match) if match["hour"] else 0.0
    if seconds is None:
        return None
    day_first, month_first = _days(c, b, a, seconds), _days(c, a, b, seconds)
    year_first, mark = _days(a, b, c, seconds), match["mark"]
    if a.isdigit() and len(a) == 4:
        day_first = month_first = year_first
    elif not (a + b).isdigit():
        day_first = month_first = year_first = day_first if a.isdigit() else month_first
    elif " " in mark or (mark != "/" and len(c) < 4 and len(a + b + c) < 6):
        return None  # More likely a version or a score, such as 1.2.10.
    elif mark == "." and len(c) == 4:  # With dots, the month is never written first.
        month_first = year_first = day_first
    elif mark == ".":
        month_first = None
    values = (day_first, month_first, year_first)
    return None if values == (None, None, None) else Cell("date", values)


def _days(year: str, month: str, day: str, seconds: float) -> float | None:
    if len(year) not in (2, 4) or not year.isdigit():
        return None
    century = 0 if len(year) == 4 else 1900 if year >= "69" else 2000  # As strptime reads %y.
    named = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(month)]
    try:
        start = datetime(
            century + int(year), named[0] if named else int(month), int(day), tzinfo=UTC
        )
    except ValueError:
        return None
    return (start.timestamp() + seconds) / SECONDS_A_DAY


def _time(text: str) -> Cell | None:
    match = _TIME.fullmatch(text)
    seconds = _seconds(match) if match else None
    return None if seconds is None else Cell("time", (seconds, seconds))


def _seconds(clock: re.Match[str]) -> float | None:
    hour, minute = int(clock["hour"]), int(clock["minute"])
    if hour > (12 if clock["half"] else 24):
        return None
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "pm")
    if zone := clock["zone"]:
        hour -= int(zone)
        minute -= int(zone[0] + (clock["zone_minute"] or "0"))
    return hour * 3600 + minute * 60 + float((clock["second"] or "0").replace(",", "."))
