import itertools
import warnings

import pytest

import glassboost as gb


@pytest.fixture
def replayed(tmp_path):
    """Replay into a new folder. Return the trace and the codes of the warnings."""
    folders = (tmp_path / f"replay{number}" for number in itertools.count())

    def replay(model, data, *arguments, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", gb.GlassboostWarning)
            trace = gb.replay(model, data, next(folders), *arguments, **options)
        return trace, [warning.message.code for warning in caught]

    return replay
