"""The package works when it is imported from a zip, as it is after Spark's `--py-files`."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import glassboost as gb
from glassboost.compiling.catalog import catalog
from glassboost.grow.gpu.discovery import survey
from tests.datasets import base_data, require

PACKAGE = Path(gb.__file__).parent
PROGRAM = """
import json
import numpy as np
import glassboost as gb
from glassboost.compiling.catalog import catalog

data = gb.DMatrix(np.load("X.npy"), np.load("y.npy"))
gb.train({"device": "opencl"}, data, 3, callbacks=[gb.Recorder("zipped")])
gb.report(gb.open_trace("zipped", data), "report.html")
symbols = [code.symbol(each) for code, signatures in catalog() for each in signatures]
print(json.dumps([gb.__file__, symbols]))
"""


@pytest.mark.versions
def test_a_zip_trains_and_reports_as_a_folder_does_and_shares_its_kernels(tmp_path):
    require(survey(["opencl"])[0], "needs PyOpenCL and an OpenCL driver")
    archive, (X, y) = tmp_path / "code.zip", base_data()
    with zipfile.ZipFile(archive, "w") as file:  # With no entries for folders.
        for path in PACKAGE.rglob("*.*"):
            if "__pycache__" not in path.parts:
                file.write(path, path.relative_to(PACKAGE.parent))
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    gb.train({}, gb.DMatrix(X, y), 3, callbacks=[gb.Recorder(tmp_path / "plain")])

    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(archive)}}
    where, symbols = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], **there))

    assert where.startswith(str(archive))
    # The cache knows a kernel by its symbol alone.
    assert symbols == [code.symbol(each) for code, signatures in catalog() for each in signatures]
    assert gb.diff(tmp_path / "plain", tmp_path / "zipped").first is None
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for name in ("report/page/main.js", "report/vendor/vega.LICENSE", "pages/theme.css"):
        assert (PACKAGE / "analysis" / name).read_text(encoding="utf-8") in page
