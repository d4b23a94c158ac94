from datetime import UTC, datetime

import numpy as np
import pytest

from glassboost.data.files.cells import read_cell


def days(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp() / 86_400


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma", "unit"),
    [
        ("12", 12, 12, ""),
        ("1,5", None, 1.5, ""),
        ("1.234", 1.234, 1234, ""),
        ("0,123", None, 0.123, ""),
        ("1,234.5", 1234.5, None, ""),
        ("1.234,5", None, 1234.5, ""),
        ("1\u202f234,5", None, 1234.5, ""),
        ("1'234.5", 1234.5, None, ""),
        ("12,34,567", 1234567, None, ""),
        ("\u22123.5", -3.5, None, ""),
        ("(3.5)", -3.5, None, ""),
        ("3.5-", -3.5, None, ""),
        ("1,234E-02", None, 0.01234, ""),
        ("\uff11\uff12", 12, 12, ""),
        ("-$1,200.50", -1200.5, None, "$"),
        ("($7)", -7, -7, "$"),
        ("7,5 €", None, 7.5, "€"),
        ("12.5%", 12.5, None, "%"),
        ("3kg", 3, 3, "kg"),
        ("2 years", 2, 2, "year"),
    ],
)
def test_a_number_has_a_value_under_each_decimal_mark_that_fits_it(
    text, with_point, with_comma, unit
):
    assert read_cell(text) == ("number", (with_point, with_comma), unit)


@pytest.mark.parametrize(
    "text",
    [
        "3rd",
        "2B",
        "5k",
        "1.2.10",
        "10.11.2",
        "10.0.0.1",
        "18-25",
        "--3",
        "(3",
        "1_000",
        "31/02/2024",
        "May",
    ],
)
def test_what_only_resembles_a_value_is_text(text):
    assert read_cell(text).kind == "text"


JANUARY_31 = days(2024, 1, 31)


@pytest.mark.parametrize(
    ("text", "by_order"),
    [
        ("2024-01-31", (JANUARY_31,) * 3),
        ("31.01.2024", (JANUARY_31,) * 3),
        ("31-Jan-24", (JANUARY_31,) * 3),
        ("January 31st, 2024", (JANUARY_31,) * 3),
        ("31/01/2024", (JANUARY_31, None, None)),
        ("1/31/24 6:00 PM", (None, days(2024, 1, 31, 18), None)),
        ("01/02/2024", (days(2024, 2, 1), days(2024, 1, 2), None)),
        ("24-01-31", (days(2031, 1, 24), None, JANUARY_31)),
        ("01/02/03", (days(2003, 2, 1), days(2003, 1, 2), days(2001, 2, 3))),
        ("01.02.03", (days(2003, 2, 1), None, days(2001, 2, 3))),
        ("99-12-31", (None, None, days(1999, 12, 31))),
        ("2024-01-31T00:30:00-05:30", (days(2024, 1, 31, 6),) * 3),
    ],
)
def test_a_date_is_days_since_1970_with_the_day_the_month_or_the_year_first(text, by_order):
    assert read_cell(text)[:2] == ("date", by_order)


def test_every_float_that_python_prints_reads_back_exactly():
    rng = np.random.default_rng(0)
    for value in (rng.standard_normal(500) * 10.0 ** rng.integers(-30, 30, 500)).tolist():
        assert read_cell(repr(value)).values[0] == value
        assert read_cell(repr(value).replace(".", ",")).values[1] == value
