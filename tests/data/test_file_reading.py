"""A file as people save it gives the clean file's cells, or a message that names the cause."""

import gzip
import logging
import math
from datetime import date

import pandas as pd
import pytest

from glassboost.cli.spelling import load_spelling
from glassboost.data.files import source
from glassboost.data.files.column_types import ColumnType, Spelling
from glassboost.data.files.layout import ATTRIBUTE, Layout
from glassboost.data.files.reading import FileOptions, Roles, read_table_like, read_training_table
from glassboost.data.schema import Schema
from glassboost.foundation.errors import GlassboostError

pytestmark = pytest.mark.versions

HEADER = "city,price,day,ok,y"
ROWS = [
    "Köln,1234.5,2024-01-31,true,1",
    "Oslo,-2.25,2024-02-01,false,2",
    "Köln,,2024-03-15,true,3",
    "Oslo,8,2023-12-24,false,5",
]
DAYS = [(date.fromisoformat(row.split(",")[2]) - date(1970, 1, 1)).days for row in ROWS]
CELLS = {
    "city": ["Köln", "Oslo", "Köln", "Oslo"],
    "price": [1234.5, -2.25, None, 8],
    "day": DAYS,
    "ok": [1, 0, 1, 0],
    "y": [1, 2, 3, 5],
}


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


CLEAN = lines(HEADER, *ROWS)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-2.25", "\u22122.25"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "decomposed accent": CLEAN.replace("ö", "o\u0308", 1),
    "stray spaces": CLEAN.replace(",", " , "),
    "quotes everywhere": lines(*('"' + row.replace(",", '","') + '"' for row in [HEADER, *ROWS])),
    "title": "Prices, by city\n\n" + GERMAN,
    "padded title": "Report,,,,\n,,,,\n" + CLEAN,
    "title that is the label": "y,,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "group names": "Where,What,,,\n" + CLEAN,
    "units": lines(HEADER, ",EUR,,,kg", *ROWS),
    "totals": CLEAN + "Total,1240.25,,,11\n",
    "averages": CLEAN + "Average,413.4,,,2.75\n",
    "byte-order mark before a quoted title": '\ufeff"Prices\nby city",,,,\n' + CLEAN,
    "totals, then a note": CLEAN + "Total,1240.25,,,11\n\nSource: survey, 2024\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "empty rows": lines(HEADER, "", ROWS[0], "   ", *ROWS[1:], ",,,,", ""),
    "comment": lines(HEADER, ROWS[0], "# checked", *ROWS[1:]),
    "joined files": lines(HEADER, *ROWS[:2], HEADER, *ROWS[2:]),
    "separator ends each line": CLEAN.replace("\n", ",\n"),
    "separator ends each data line": lines(HEADER, *(row + "," for row in ROWS)),
    "row index": lines("," + HEADER, *(f"{n},{row}" for n, row in enumerate(ROWS))),
    "capital booleans": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "day first": pd.Series([CLEAN]).str.replace(r"(\d{4})-(..)-(..)", r"\3/\2/\1", regex=True)[0],
    **{f"missing as {mark}": CLEAN.replace(",,", f",{mark},") for mark in ("NA", "N/A", "?", "-")},
}


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def cells_of(table):
    columns = [column.to_pylist() for column in table.features.whole().columns]
    names = [table.layout.schema.name(column) for column in range(len(columns))]
    cells = {
        name: [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in column]
        for name, column in zip(names, columns, strict=True)
    }
    return cells | ({"y": table.targets["label"][:, 0].tolist()} if table.targets else {})


def read(path, categorical=(), **options):
    return read_training_table(path, Roles(["Y"], categorical=categorical), FileOptions(**options))


def scored(path, trained):
    return cells_of(read_table_like(path, trained.layout, FileOptions(), trained.spelling, False))


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_saved_form_gives_the_clean_cells_to_train_on_and_to_score(save, form):
    clean, path = read(save(CLEAN, "clean.csv")), save(SAVED_FORMS[form])
    table = read(path)

    assert cells_of(table) == CELLS
    assert table.layout == clean.layout
    assert scored(path, clean) | {"y": CELLS["y"]} == CELLS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "mac-roman"])
def test_another_encoding_is_refused_until_it_is_named(save, encoding):
    path = save(gzip.compress(CLEAN.encode(encoding), mtime=0))

    with pytest.raises(GlassboostError, match="--encoding"):
        read(path)
    assert cells_of(read(path, encoding=encoding)) == CELLS


def test_a_path_is_neither_a_pattern_nor_part_of_a_query(save):
    save(lines("x,y", "1,1"), "a1'; --b.csv")
    assert cells_of(read(save(CLEAN, "a[1]'; --*.csv"))) == CELLS
    assert cells_of(read(save(CLEAN, "a\\[1].csv"))) == CELLS


def test_parquet_types_give_the_cells_of_their_text(save, tmp_path):
    frame = pd.read_csv(save(CLEAN), parse_dates=["day"], dtype={"city": "category"})
    frame["day"] = frame["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    frame.set_axis([7, 3, 1, 9]).to_parquet(tmp_path / "data.parquet")

    assert cells_of(read(tmp_path / "data.parquet")) == CELLS
    assert (
        cells_of(read(save(gzip.compress((tmp_path / "data.parquet").read_bytes(), mtime=0))))
        == CELLS
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (lines(HEADER), "no data rows"),
        (lines(HEADER, ROWS[0], "", "Oslo,1", *ROWS), "line 4: the row has 2 fields"),
        (lines(HEADER, *ROWS, "Oslo,1,5,2024-01-01,true,"), "line 6: the row has 6 fields"),
        (CLEAN + "Osl", "line 6: the row has 1 field"),
        (lines("y,x", "1,a", '2,"b', "3,c", "4,d"), "line 3: a quote is opened"),
        (CLEAN.replace("1234.5", "about 12"), "line 2, column 'price': 'about 12' is not a num"),
        (CLEAN.replace("-2.25", "#DIV/0!"), "line 3, column 'price': '#DIV/0!'"),
        (CLEAN.replace("-2.25", "1e300"), "line 3, column 'price': '1e300' is infinite"),
        (CLEAN.replace("-2.25", '"2,25"'), "'2,25' and '1234.5' differ in their decimal mark"),
        (CLEAN.replace("2024-02-01", "2024-02-30"), "line 3, column 'day'"),
        (CLEAN.replace("false,2", "false,NA"), "line 3, column 'y': 'NA' is a missing label"),
        (lines("x;y", "1.234;1", "12;2"), "line 2, column 'x': '1.234' is ambiguous.*--decimal"),
        (lines("x,y", '"1,234",1', "12,2"), "'1,234' is ambiguous"),
        (lines("x,y", "01/02/2024,1"), "'01/02/2024' is ambiguous.*--dates"),
        (
            lines("x,y", "24-01-31,1", "24-02-15,2"),
            "line 2, column 'x': '24-01-31' is ambiguous.*2031-01-24.*2024-01-31.*'year-first'",
        ),
        (lines("x,y", "24/01/31,1"), "'24/01/31' is ambiguous.*--dates"),
        (lines("x,y", "24.01.31,1"), "'24.01.31' is ambiguous.*--dates"),
        (lines("x,y", "99-12-31,1", "31-12-99,2"), "'31-12-99' and '99-12-31' differ"),
        (lines("x,y", "55-01-31,1"), "'55-01-31'.*century"),
        (lines("x,y", "5%,1", "0.5,2"), "'0.5' and '5%' are not in one unit"),
        (lines("x,y", "5 kg,1", "7 lb,2"), "'7 lb' and '5 kg' are not in one unit"),
        (lines("x,x,y", "1,2,3"), "columns 1 and 2 are both called 'x'"),
        (lines("y", "1"), "no column left"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "damaged gzip"),
        (b"PAR1\0\0 cut short", "damaged Parquet"),
        (b"PK\x03\x04", "damaged Excel workbook"),
        (lines("x\ty", "950\t1", "1.234\t2"), "line 3, column 'x': '1.234' is ambiguous"),
        (lines("x,y", "31/01/85,1", "31/01/55,2"), "line 3, column 'x': '31/01/55'.*century"),
        (lines("x,y", "5,1", "6,1", "¥700,2"), "'¥700' and '5' are not in one unit"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_by_its_cause(save, content, message):
    with pytest.raises(GlassboostError, match=message):
        cells_of(read(save(content)))


@pytest.mark.parametrize(
    ("rows", "order", "meant"),
    [
        (["24-01-31,,1", "99-12-31,,2"], None, date(2024, 1, 31)),
        (["24-01-31,,1", "31-12-99,,2"], None, date(2031, 1, 24)),
        (["24/01/31,,1", "NA,,2", "24/2/5,,2"], None, date(2024, 1, 31)),
        (["01/02/03,,1", "12/31/03,,2"], None, date(2003, 1, 2)),
        (["24-01-31,99-12-31,1"], None, date(2024, 1, 31)),
        (["24-01-31,,1"], "year-first", date(2024, 1, 31)),
        (["24-01-31,,1"], "day-first", date(2031, 1, 24)),
    ],
)
def test_other_cells_or_the_option_say_where_a_short_year_stands(save, rows, order, meant):
    spelling = Spelling({"date": order} if order else {})
    table = read(save(lines("day,other,y", *rows)), spelling=spelling)
    assert cells_of(table)["day"][0] == (meant - date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("kind", "message"),
    [("c", "stores only the codes.*cat.codes"), ("float", "trained on numbers.*same codes")],
)
def test_a_model_without_category_names_asks_for_codes(save, kind, message):
    layout = Layout(Schema(2, ("city", "price"), (kind, "float")))
    with pytest.raises(GlassboostError, match=f"line 2, column 'city': 'Köln'.*{message}"):
        read_table_like(save(CLEAN), layout, FileOptions(), Spelling(), labelled=False)


def test_options_settle_what_a_file_leaves_open(save):
    path = save(lines("x;d;y", "1.234;01/02/1970;1", "-999;x;2", "5;03/01/1970;3", "6;;"))
    spelling = Spelling({"number": ",", "date": "day-first"})

    table = read(path, spelling=spelling, missing=["-999", "x"], skip_unlabelled=True)

    assert cells_of(table) == {"x": [1234, None, 5], "d": [31, None, 2], "y": [1, 2, 3]}


@pytest.mark.parametrize(
    "rows",
    [
        ["Good,1,1", "Poor,2,2", "Good,3,3", "Average,4,9"],
        ["Total,1,1", "Partial,2,2", "Partial,3,3", "Total,4,9"],
        ["a,1,0", "b,1,0", "a,1,1", "b,3,1"],
        ["a,1,2", "b,2,4", "a,3,6", "b,6,12"],
        ["new,NA,1", "b,1,0", "a,1,1", "b,3,1"],
    ],
)
def test_a_data_row_is_not_taken_for_units_or_totals(save, rows):
    assert len(read(save(lines("grade,x,y", *rows))).targets["label"]) == len(rows)


def test_a_rare_spelling_joins_its_category_but_a_common_one_stays_apart(save, caplog):
    caplog.set_level(logging.INFO)
    path = save(lines("colour,gene,y", *["red,AA,1", "red,aa,2"] * 3, "RED,aa,3"))

    assert cells_of(read(path))["colour"] == ["red"] * 7
    assert read(path).layout.schema.categories[1] == ("AA", "aa")
    assert read(path, ["colour"]).layout.schema.categories[0] == ("RED", "red")
    assert "'RED' as 'red'" in caplog.text
    assert "'AA'" in caplog.text


@pytest.mark.parametrize("stream", [False, True])
def test_evidence_late_in_a_long_file_decides_for_all_of_it(save, monkeypatch, stream):
    monkeypatch.setattr(source, "_CELLS_A_BATCH", 1)
    rows = ["1.000;7;;1"] * 2_500 + ["2,5;b;z;2"] * 3_000
    path = save(lines("x;code;late;y", *rows, "Total;;;8500"))

    cells = cells_of(read(path, stream=stream))

    assert cells["x"] == [1000] * 2_500 + [2.5] * 3_000
    assert cells["code"] == ["7"] * 2_500 + ["b"] * 3_000
    assert cells["late"] == [None] * 2_500 + ["z"] * 3_000
    with pytest.raises(GlassboostError, match="line 5502, column 'x'"):
        read(save(lines("x;code;late;y", *rows, "oops;b;z;2")), stream=stream)


def test_a_file_to_score_is_read_as_training_was_and_not_by_its_own_looks(save):
    trained = read(save(lines("code;x;d;y", "A;1,5;31/01/1970;1", "B;2;;2", "07;3;;3")))

    cells = scored(save(lines("D;X;Code", "01/02/1970;1,234;7"), "new.csv"), trained)

    assert cells == {"code": ["07"], "x": [1.234], "d": [31]}


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (["5%", "7%"], ["0.05"]),
        (["$5", "$7"], ["¥500"]),
        (["5 €", "7 €"], ["5 USD"]),
        (["5 kg", "7 kg"], ["(lb)", "5"]),
        (["(kg)", "5", "7"], ["5 lb"]),
        (["5", "7"], ["5 million"]),
    ],
)
def test_a_change_of_unit_since_training_is_refused(save, trained, new):
    def rows(cells):
        return [f"{cell},{'' if cell[0] == '(' else 1}" for cell in cells]

    table = read(save(lines("x,y", *rows(trained))))
    with pytest.raises(GlassboostError, match=r"line 2, column 'x'.*may be on another scale"):
        scored(save(lines("x,z", *rows(new)), "new.csv"), table)


def test_a_currency_is_remembered_and_may_be_spelt_otherwise_or_left_out(save):
    table = read(save(CLEAN.replace("1234.5", "€1234.5").replace("-2.25", "(€2.25)")))

    assert cells_of(table) == CELLS
    assert table.layout.readings["price"] == ColumnType("number", "EUR")
    for text in (CLEAN, CLEAN.replace("1234.5", "1234.5 EUR")):
        assert scored(save(text, "new.csv"), table)["price"] == CELLS["price"]


def test_a_point_after_training_on_decimal_commas_is_not_guessed(save):
    trained = read(save(GERMAN))
    new = lines(HEADER, "Oslo,1.234,2024-02-01,false,2")

    assert scored(save(new), trained)["price"] == [1.234]
    with pytest.raises(GlassboostError, match=r"'1\.234' is ambiguous"):
        scored(save(new.replace(",", "\t")), trained)


def test_a_numeric_marker_is_missing_however_it_is_spelt(save):
    path = save(lines("x;y", "1.234,5;1", "-999,0;2", "-999;3"))
    assert cells_of(read(path, missing=["-999"]))["x"] == [1234.5, None, None]


@pytest.mark.parametrize(
    ("cells", "forced", "expected"),
    [
        (["EU", "NA", ""], [], ["EU", "NA", None]),
        (["EU", "NA"], ["x"], ["EU", "NA"]),
        (["EU", "NA"], [], ["EU", None]),
        (["red", "NA", ""], ["x"], ["red", None, None]),
    ],
)
def test_na_is_a_name_among_codes_if_missing_is_written_otherwise(save, cells, forced, expected):
    path = save(lines("x,y", *(f"{cell},1" for cell in cells)))
    assert cells_of(read(path, forced))["x"] == expected


def test_a_record_with_every_value_missing_keeps_its_place(save):
    wide, narrow = read(save(lines("a,b,y", "1,2,3"))), read(save(lines("a,y", "1,3")))

    assert scored(save(lines("a,b", "1,2", ",", "", "NA,NA", "3,4")), wide)["a"] == [
        1,
        None,
        None,
        3,
    ]
    assert scored(save(lines("a", "1", "", '""', "2,5")), narrow)["a"] == [1, None, None, 2.5]


def test_version_1_of_the_stored_layout_and_spelling_still_opens(save, tmp_path):
    stored = (
        '{"version": 1, "readings": {"day": ["date", ""], "rate": ["number", "%"]}, '
        '"labels": ["y"], "classes": ["no", "yes"], "missing": ["-999"], '
        '"weight": "w", "qid": null, "base_margin": null}'
    )
    save('{"version": 1, "separator": ";", "number": ","}', "spelling.json")
    readings = {"day": ColumnType("date"), "rate": ColumnType("number", "%")}
    expected = Layout(Schema(2), readings, ("y",), ("no", "yes"), "w", missing=("-999",))

    assert Layout.of_model(Schema(2), {ATTRIBUTE: stored}) == expected
    assert load_spelling(tmp_path) == Spelling({"number": ","}, ";")
    with pytest.raises(GlassboostError, match="newer glassboost"):
        Layout.of_model(Schema(2), {ATTRIBUTE: stored.replace("1", "2", 1)})
