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
    ["3rd", "2B", "5k", "1.2.10", "10.0.0.1", "18-25", "--3", "(3", "1_000", "31/02/2024", "May"],
)
def test_what_only_resembles_a_value_is_text(text):
    assert read_cell(text).kind == "text"


@pytest.mark.parametrize(
    ("text", "day_first", "month_first"),
    [
        ("2024-01-31", days(2024, 1, 31), days(2024, 1, 31)),
        ("31.01.2024", days(2024, 1, 31), days(2024, 1, 31)),
        ("31-Jan-24", days(2024, 1, 31), days(2024, 1, 31)),
        ("January 31st, 2024", days(2024, 1, 31), days(2024, 1, 31)),
        ("31/01/2024", days(2024, 1, 31), None),
        ("1/31/24 6:00 PM", None, days(2024, 1, 31, 18)),
        ("01/02/2024", days(2024, 2, 1), days(2024, 1, 2)),
        ("2024-01-31T00:30:00-05:30", days(2024, 1, 31, 6), days(2024, 1, 31, 6)),
    ],
)
def test_a_date_is_days_since_1970_in_each_order_that_fits_it(text, day_first, month_first):
    assert read_cell(text)[:2] == ("date", (day_first, month_first))


def test_every_float_that_python_prints_reads_back_exactly():
    rng = np.random.default_rng(0)
    for value in (rng.standard_normal(500) * 10.0 ** rng.integers(-30, 30, 500)).tolist():
        assert read_cell(repr(value)).values[0] == value
        assert read_cell(repr(value).replace(".", ",")).values[1] == value
