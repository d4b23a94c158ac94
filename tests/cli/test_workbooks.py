"""A sheet gives the model and the predictions that its CSV file gives."""

from datetime import date, datetime, time
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

pytestmark = pytest.mark.versions

QUICK = "--rounds 2 --param nthread=1"


def save(name, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return book


def rows_of(frame):
    return [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]


def model(run):
    return Path(run, "model.json").read_bytes()


@pytest.mark.parametrize("option", ["", "--stream"])
def test_a_sheet_with_a_title_and_totals_is_read_as_the_clean_csv(cli, penguins, option):
    totals = ["Total", None, None, None, None, penguins.body_mass_g.sum()]
    save("p.xlsx", Notes=[["Read me"]], Data=[[], ["Penguins"], [], *rows_of(penguins), totals])

    cli(f"train p.csv --label species --out text {QUICK}")
    cli(f"train p.xlsx --label species --out book {QUICK} {option}")

    assert model("book") == model("text")
    assert cli("predict text p.xlsx").out == cli("predict text p.csv").out


def test_typed_cells_equal_their_text(cli):
    rows = [
        [date(2024, 1, n), datetime(2024, 1, 1, n), time(n, 30), n % 3 == 0, n % 4, n + 0.125, n]
        for n in range(1, 21)
    ]
    names = ["day", "moment", "clock", "ok", "code", "x", "y"]
    pd.DataFrame(rows, columns=names).to_csv("d.csv", index=False)
    save("typed.xlsx", Sheet=[names, *rows])
    rows[0][5], rows[1][5] = "1,125", "2,1250"
    save("mixed.xlsx", Sheet=[names, *rows])

    for name in ("d.csv", "typed.xlsx", "mixed.xlsx"):
        cli(f"train {name} --label y --categorical code --out {name}.run {QUICK}")

    assert model("typed.xlsx.run") == model("mixed.xlsx.run") == model("d.csv.run")
    for name in ("typed.xlsx", "mixed.xlsx"):  # This checks a digest of every cell.
        cli(f"why d.csv.run --row 0 --data {name}")


def test_of_several_tables_one_must_be_named(cli, penguins):
    save("p.xlsx", Even=rows_of(penguins[::2]), Odd=rows_of(penguins[1::2]))
    penguins[::2].to_csv("even.csv", index=False)
    penguins[1::2].to_csv("odd.csv", index=False)
    line = f"train p.xlsx --label species {QUICK} --out book"

    assert "'Even', 'Odd'" in cli(line, status=2).err.replace(" and", ",")
    assert "Did you mean 'Even'" in cli(f"{line} --sheet Evan", status=2).err
    cli(f"{line} --sheet odd --valid p.xlsx --valid-sheet Even")
    cli(f"train odd.csv --label species {QUICK} --valid even.csv --out text")

    cli("diff text book --data p.xlsx --sheet Odd")
    cli("why book --row 0 --data p.xlsx --sheet Odd")
    cli("report book --out r.html --data p.xlsx --sheet Odd")
    cli("replay book/model.json p.xlsx --sheet Odd --label species --out again")
    assert cli("predict book p.xlsx --sheet Even").out == cli("predict book even.csv").out
    assert "not one" in cli("predict book even.csv --sheet Even", status=2).err
    assert "not a workbook" in cli("predict book even.csv --out o.xlsx", status=2).err


def test_an_error_names_the_row_as_the_sheet_numbers_it(cli):
    save("d.xlsx", Data=[[], ["x", "y"], [1, 1], [2, 2], ["oops", 3], [4, 4]])
    assert "sheet 'Data', row 5, column 'x'" in cli("train d.xlsx --label y --out r", status=2).err


def test_a_merged_cell_belongs_to_each_of_its_rows(cli):
    rows = [["ab"[n // 10], n // 10 + 0.5] for n in range(20)]
    book = save("full.xlsx", Data=[["kind", "y"], *rows])
    book["Data"].merge_cells("A2:A11")
    book.save("merged.xlsx")

    for name in ("full", "merged"):
        cli(f"train {name}.xlsx --label y --out {name} {QUICK}")

    assert model("merged") == model("full")


def test_formulas_that_were_never_computed_are_pointed_out(cli):
    save("d.xlsx", Data=[["x", "twice", "y"], [1, "=2*A2", 1], [2, "=2*A3", 2]])
    notes = cli(f"train d.xlsx --label y --out run {QUICK}").err
    assert "'twice' has no values. If it holds formulas" in notes


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (["=A3+1", "=B3+1"], "row 4: a formula has no saved result"),
        ([5, "=B3+1"], "row 4: a formula has no saved result"),
        (["#DIV/0!", "#DIV/0!"], "row 4"),
    ],
)
def test_a_row_of_formulas_or_errors_is_neither_lost_nor_read_as_missing(cli, last, words):
    rows = [["a", "b", "y"], [1, 2, 0.5], [3, 4, 1.5]]
    save("d.xlsx", Data=rows)
    save("more.xlsx", Data=[*rows, [*last, 2.5]])
    save("new.xlsx", Notes=[], Data=[*(row[:2] for row in rows), last])
    cli(f"train d.xlsx --label y --out run {QUICK}")

    assert words in cli("predict run new.xlsx", status=2).err
    assert words in cli(f"train more.xlsx --label y --out other {QUICK}", status=2).err


def test_formulas_in_unused_columns_or_in_totals_need_no_result(cli):
    save("d.xlsx", Data=[["a", "y"], [1, 0.5], [3, 1.5], ["Total", "=SUM(B2:B3)"]])
    save("new.xlsx", Data=[["a", "twice"], [1, "=2*A2"], [3, "=2*A3"]])

    assert "Read 2 rows" in cli(f"train d.xlsx --label y --out run {QUICK}").err
    assert len(cli("predict run new.xlsx").frame) == 2
