import re
from pathlib import Path

import glassboost

# A code is the first argument of `warn`, or a constant that is named for being one.
CODE = re.compile(r'(?:\bwarn\(\s*|_label_code\b[^=\n]*= )"([^"]+)"')


def test_every_warning_code_is_hyphenated_and_listed_in_the_manual():
    sources = Path(glassboost.__file__).parent.rglob("*.py")
    codes = {code for path in sources for code in CODE.findall(path.read_text("utf-8"))}
    manual = (Path(__file__).parents[1] / "docs" / "training.md").read_text("utf-8")
    first_cells = re.findall(r"^\| `.*? \|", manual.split("## Warnings")[1], re.MULTILINE)
    listed = set(re.findall(r"`([a-z0-9-]+)`", "".join(first_cells)))
    assert "newer-model" in codes
    assert codes <= listed
