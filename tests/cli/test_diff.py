import json


def test_the_status_says_whether_runs_differ(cli, penguins):
    for run, more in (("a", ""), ("b", "--param nthread=1"), ("c", "--param eta=0.1")):
        cli(f"train p.csv --label species --rounds 2 --out {run} {more}")

    assert "The runs are the same" in cli("diff a b").out
    assert "stage leaf" in cli("diff a c", status=1).out
    assert json.loads(cli("diff a b --json").out)["first"] is None
    assert json.loads(cli("diff a c --json", status=1).out)["first"]["parameters"] == ["eta"]
    assert "nowhere" in cli("diff a nowhere", status=2).err
    assert "--data" in cli("diff a c --seeds 3", status=2).err


def test_the_training_files_name_the_row_and_allow_retraining(cli, penguins):
    penguins.loc[5, "body_mass_g"] = 36500
    penguins.to_csv("q.csv", index=False)
    for run in "pq":
        cli(f"train {run}.csv --label species --rounds 2 --param subsample=0.8 --out {run}")

    told = cli("diff p q --data p.csv --data q.csv --seeds 3 --valid p.csv", status=1).out

    assert "Only row 5 differs: it has 3650 in A and 36500 in B" in told
    assert "over 3 seeds" in told and "valid mlogloss" in told
    assert "body_mass_g" in cli("diff p q --data p.csv", status=2).err


def test_classes_are_called_by_name_and_a_wrong_file_by_its_run(cli, penguins):
    penguins.assign(species=penguins.species.mask(penguins.index == 5, "Gentoo")).to_csv(
        "q.csv", index=False
    )
    penguins.replace({"species": {"Adelie": "Pygoscelis"}}).to_csv("r.csv", index=False)
    for run in "pqr":
        cli(f"train {run}.csv --label species --rounds 1 --out {run}")

    told = cli("diff p q --data p.csv --data q.csv", status=1).out
    refusal = cli("diff p q --data p.csv", status=2).err

    assert "rows of Adelie, Chinstrap and Gentoo number [152, 68, 124] in A" in told
    assert "Only row 5 differs: it has 'Adelie' in A and 'Gentoo' in B" in told
    assert "only B has the class 'Pygoscelis', so the codes shift" in cli("diff p r", status=1).out
    assert "Cannot open q with p.csv" in refusal and "--data twice" in refusal
