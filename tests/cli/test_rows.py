"""A row that reads as data is data, and a row that may be something else stops the command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from glassboost.data.files import source

HEADER = "kind,shop,a,b"
ROWS = ["Part,x,1,10", "None of it,z,2,20", "Part,x,4,40"]


def write(name, *rows):
    Path(name).write_text("".join(f"{row}\n" for row in rows))


def train(cli, kinds=("Part", "None of it")):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"kind": rng.choice(kinds, 60), "shop": rng.choice(["x", "z"], 60)})
    frame = frame.assign(a=rng.integers(9, size=60), b=rng.integers(90, size=60))
    frame.assign(y=frame.a + 0.5).to_csv("d.csv", index=False)
    cli("train d.csv --label y --out run --rounds 3 --param nthread=1")


@pytest.mark.parametrize("word", ["Total", "Sum", "Average", "Max", "# 1", "Note: none"])
@pytest.mark.parametrize("rest", ["x,7,70", ",7,70", ",,"])
def test_a_last_row_with_a_known_category_is_scored(cli, word, rest):
    train(cli, ["Part", "None of it", word])
    write("last.csv", HEADER, *ROWS, f"{word},{rest}")
    write("inner.csv", HEADER, *ROWS, f"{word},{rest}", ROWS[0])

    assert cli("predict run last.csv").frame.equals(cli("predict run inner.csv").frame[:4])


@pytest.mark.parametrize("last", ["Total,x,3,15", "Total,,3,15", "Max,x,1,5", "new,x,,"])
def test_a_last_row_that_sums_up_nothing_is_data(cli, last):
    train(cli)
    write("new.csv", HEADER, *ROWS, last)
    write("t.csv", HEADER + ",y", *(row + ",0.5" for row in [*ROWS, last]))

    assert len(cli("predict run new.csv").frame) == 4
    assert "Read 4 rows" in cli("train t.csv --label y --out other --rounds 1").err


@pytest.mark.parametrize(
    ("position", "row"),
    [
        (0, ",,-,-,"),
        (0, ",,large,small,"),
        (1, ",,,,"),
        (3, "Total,x,7,70,"),
        (3, "Total,,7,1,"),
        (3, ",,7,70,"),
        (3, "All kinds,,7,70,"),
        (3, "Figures are from last year,,,,"),
    ],
)
def test_a_doubtful_row_is_refused_by_its_line_until_the_user_decides(cli, position, row):
    train(cli)
    rows = [f"{each}," for each in ROWS]
    write("clean.csv", HEADER + ",remark", *rows)
    write("new.csv", HEADER + ",remark", *rows[:position], row, *rows[position:])

    refusal = cli("predict run new.csv", status=2)

    assert f"line {position + 2}: {row!r} is ambiguous" in refusal.err
    assert not refusal.out
    assert cli("predict run new.csv --doubtful-rows skip").out == cli("predict run clean.csv").out
    if "large" not in row:
        assert len(cli("predict run new.csv --doubtful-rows keep").frame) == 4


@pytest.mark.parametrize("last", [",,7,70,1.5", "All kinds,,7,70,1.5", "Total,x,7,70,1.5"])
def test_training_skips_a_row_whose_label_and_features_all_add_up(cli, last):
    write("t.csv", HEADER + ",y", *(row + ",0.5" for row in ROWS), ",,,,", last)

    notes = cli("train t.csv --label y --out run --rounds 1").err

    assert "skipped a row of totals" in notes
    assert "Read 3 rows" in notes


def test_every_command_reads_the_training_file_with_the_same_choice(cli):
    rows = [f"{'pq'[n % 2]},{n},{n % 5}.5" for n in range(20)]
    write("t.csv", "kind,a,y", *rows, "Total,190,3")
    assert "line 22" in cli("train t.csv --label y --out run", status=2).err
    cli("train t.csv --label y --out run --rounds 2 --doubtful-rows skip")

    for line in (
        "why run --row 3 --data t.csv",
        "diff run run --data t.csv",
        "report run --out r.html --data t.csv",
        "replay run/model.json t.csv --label y --out again",
    ):
        assert "line 22" in cli(line, status=2).err
        cli(line, "--doubtful-rows", "skip")


def test_a_record_above_the_header_is_not_taken_for_a_title(cli):
    train(cli)
    write("new.csv", ROWS[0], HEADER, *ROWS[1:])
    assert "line 1: 'Part,x,1,10' reads as data" in cli("predict run new.csv", status=2).err


def test_totals_with_no_word_are_noticed_in_a_table_too_long_to_add_up(cli, monkeypatch):
    monkeypatch.setattr(source, "_CELLS_A_BATCH", 1)
    write("t.csv", "kind,a,y", *["p,1,0.5", "q,2,1.5"] * 2_000, ",6000,4000")
    assert "line 4002" in cli("train t.csv --label y --out run", status=2).err


def test_subtotals_among_the_data_are_refused_if_they_add_up(cli):
    groups = ["e,1,0.5", "e,2,1", "East total,3,1.5", "w,4,2", "w,5,0.5", "West total,9,2.5"]
    write("t.csv", "kind,a,y", *groups, "Grand total,12,4")
    write("names.csv", "kind,a,y", *groups[:5], "West total,1,7", "e,1,1")
    line = "--label y --rounds 1 --out"

    assert "line 4: 'East total,3,1.5'" in cli(f"train t.csv {line} run", status=2).err
    assert "Read 4 rows" in cli(f"train t.csv {line} less --doubtful-rows skip").err
    assert "Read 7 rows" in cli(f"train t.csv {line} all --doubtful-rows keep").err
    assert "Read 7 rows" in cli(f"train names.csv {line} names").err
    assert len(cli("predict all t.csv").frame) == 7


@pytest.mark.parametrize("last_kind", ["Part", "Total"])
def test_training_stops_at_a_total_although_other_rows_have_that_category(cli, last_kind):
    rows = [f"{['Total', 'Part'][n % 2]},{n},{n / 2}" for n in range(1, 10)] + [f"{last_kind},10,5"]
    write("sums.csv", "kind,a,y", *rows, "Total,55,27.5")
    write("data.csv", "kind,a,y", *rows, "Total,7,3.5")
    line = "train {}.csv --label y --rounds 1 --overwrite --out run"

    assert "line 12" in cli(line.format("sums"), status=2).err
    assert "Read 10 rows" in cli(line.format("sums"), "--doubtful-rows", "skip").err
    assert "Read 11 rows" in cli(line.format("data")).err


@pytest.mark.parametrize("word", ["Total", "Average"])
def test_a_summary_word_among_numbers_drops_no_row_that_sums_up_nothing(cli, word):
    train(cli)
    write("new.csv", "id," + HEADER, f"76,{ROWS[0]}", f"66,{ROWS[1]}", f"{word},Part,x,9,9")

    assert "line 4" in cli("predict run new.csv", status=2).err
    assert len(cli("predict run new.csv --doubtful-rows keep").frame) == 3
