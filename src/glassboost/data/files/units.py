"""Units and currencies: which words are one, and which spellings mean the same."""

import re

CURRENCY = r"[A-Z]{0,2}[$¢-¥₠-₿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł|Kč"
# Only these may touch their number, so that "2B", "3rd" and "5k" stay words.
MEASURES = (
    "%|‰|°[CF]?|[kmµμ]?g|lbs?|oz|[kcmµμn]?m[²³23]?|ft|mi|m?[lL]|ms|s|sec|min|h|hrs?|[kMG]?Wh?"
    "|[kMG]?Hz|[kKMGT]B|km/h|m/s|mph|[hk]?Pa|k?cal|hp|px"
)
# What a row of units holds for a column that has none.
DASHES = frozenset(("-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}", "[-]", "(-)"))

# A bare "$" or "¥" is the sign of several currencies, so it equals no code.
_SPELLINGS = {
    "EUR": "€ eur euro",
    "GBP": "£ gbp",
    "INR": "₹ inr",
    "PLN": "zł pln",
    "USD": "US$ usd",
    "CAD": "CA$ cad",
    "AUD": "AU$ A$ aud",
    "kr": "kr.",
    "%": "percent pct",
    "g": "gram",
    "kg": "kilogram",
    "lb": "lbs",
    "m": "meter metre",
    "m2": "m²",
    "m3": "m³",
    "l": "L liter litre",
    "ml": "mL",
    "s": "sec second",
    "min": "minute",
    "h": "hr hrs hour",
    "year": "yr",
}
_USUAL = {other: usual for usual, others in _SPELLINGS.items() for other in others.split()}
_SPANS = ("year", "month", "week", "day")
# A row of units may also say what type a column has.
_TYPES = re.compile(
    r"(u?int|float)\d*|integer|double|real|decimal|num(ber|eric)?|bool(ean)?|text|str(ing)?"
    r"|count|units?|pcs|date(time)?|time|[dmy]+[-/.][dmy]+[-/.][dmy]+",
    re.IGNORECASE,
)
_RATIOS = ("%", "‰")
_MULTIPLES = ("k", "thousand", "mn", "mio", "million", "bn", "billion", "bp", "ppm")


def usual_spelling(unit: str) -> str:
    word = unit.lower().removesuffix("s")
    return _USUAL.get(unit) or _USUAL.get(word) or (word if word in _SPANS else unit)


def stated_unit(cell: str) -> str:
    """The unit in a cell of a row of units, or "" if it states none."""
    unit = cell.strip("()[] ")
    return "" if unit in DASHES or _TYPES.fullmatch(unit) else unit


def looks_like_unit(cell: str) -> bool:
    unit = stated_unit(cell)
    parts = [usual_spelling(part) for part in re.split(r"[/·*]|\^-?\d", unit) if part]
    return unit != cell.strip() or any(part in _RATIOS or _is_absolute(part) for part in parts)


def may_be_omitted(unit: str) -> bool:
    """Whether a bare 5 can mean 5 of `unit`. Beside "5%" or "$5m" it may be on another scale."""
    return _is_absolute(usual_spelling(unit))


def changes_scale(unit: str) -> bool:
    is_scaled_money = re.match(CURRENCY, unit) and not re.fullmatch(CURRENCY, unit)
    return bool(is_scaled_money) or usual_spelling(unit) in (*_RATIOS, *_MULTIPLES)


def _is_absolute(unit: str) -> bool:
    is_known = re.fullmatch(f"{CURRENCY}|{MEASURES}", unit) or unit in _SPANS
    return bool(is_known) and unit not in _RATIOS
