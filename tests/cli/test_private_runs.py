"""`--level private` leaves a folder that can be shared, and the model beside it."""

from pathlib import Path

import pytest

import glassboost as gb
from glassboost.cli.progress import Progress
from tests.trace.payroll import cells, leaks, payroll

TRAIN = "train pay.csv --label band --categorical email --drop pay --rounds 3"


@pytest.fixture
def secrets(cli):
    X, y = payroll()
    bands = ["secret-high" if pay > 300_000 else "secret-low" for pay in y]
    X.assign(pay=y, band=bands).to_csv("pay.csv", index=False)
    return cells(X, y)


def test_no_command_gives_a_cell_or_a_class_name_away(cli, secrets):
    cli(f"{TRAIN} --level private --out shared/run")
    Path("shared/run.model.json").rename("model.json")
    cli("replay model.json pay.csv --label band --drop pay --level private --out shared/again")
    cli("report shared/run --against shared/again --out shared/report.html")
    cli("export shared/run --format csv --out shared/csv")
    printed = [cli(f"{words} shared/run").out for words in ("doctor", "why --round 0")]

    assert leaks(Path("model.json"), secrets)
    assert leaks(Path("shared"), secrets) == leaks("".join(printed), secrets) == []
    assert "private, so it holds no model" in cli("predict shared/run pay.csv", status=2).err


def test_the_model_beside_the_run_predicts_and_is_not_overwritten_unasked(cli, secrets):
    cli(f"{TRAIN} --out open")
    assert "Model: run.model.json" in cli(f"{TRAIN} --level private --out run").out

    beside = gb.Booster(model_file="run.model.json")
    beside.set_attr(glassboost_run_id=None)
    assert beside.save_raw("json") == Path("open/model.json").read_bytes()
    assert cli("predict run pay.csv").out == cli("predict open pay.csv").out
    cli("report run --data pay.csv --out report.html")
    assert leaks(Path("report.html"), secrets) == []
    Path("run").rename("sent")
    assert "already exists" in cli(f"{TRAIN} --level private --out run", status=2).err


def test_a_private_run_leaves_nothing_of_the_open_one_that_it_replaces(cli, secrets):
    cli(f"{TRAIN} --out run --level full")
    cli(f"{TRAIN} --out run --level private --overwrite")

    assert leaks(Path("run"), secrets) == []


def test_the_model_of_another_run_is_refused(cli, secrets):
    cli(f"{TRAIN} --out run --level private")
    cli(f"{TRAIN} --out other --level private --rounds 2")
    Path("other.model.json").replace("run.model.json")

    assert "another run" in cli("predict run pay.csv", status=2).err


def test_a_model_with_the_same_splits_as_the_run_that_replaced_it_is_refused(cli):
    X, y = payroll()
    X[["salary"]].assign(y=y).to_csv("d.csv", index=False)
    cli("train d.csv --label y --rounds 2 --level private --out run")
    recorder = gb.Recorder("run", "private", overwrite=True)
    gb.train({}, gb.DMatrix(X[["salary"]], y + 1000), 2, callbacks=[recorder])

    assert "another run" in cli("predict run d.csv", status=2).err


def test_an_interrupted_private_run_keeps_its_model(cli, secrets, monkeypatch):
    def interrupt(self, iteration):
        if iteration == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "end_round", interrupt)
    cli(f"{TRAIN} --out run --level private", status=130)

    assert "incomplete" in cli("predict run pay.csv").err
