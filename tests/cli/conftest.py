import io
from typing import NamedTuple

import pandas as pd
import pytest

from glassboost.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def frame(self):
        return pd.read_csv(io.StringIO(self.out), keep_default_na=False)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process and in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        with pytest.raises(SystemExit) as ending:
            main([*line.split(), *map(str, more)])
        result = Result(ending.value.code, *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def penguins(cli, request):
    """The demo's table, also saved as p.csv."""
    frame = pd.read_csv(request.config.rootpath / "examples" / "penguins.csv")
    frame.to_csv("p.csv", index=False)
    return frame
