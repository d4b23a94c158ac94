"""The pytest plugin. It loads in every test run on the machine, so it defers all real imports."""

from typing import TYPE_CHECKING

import pytest

from glassboost.testing import UPDATE_FLAG

if TYPE_CHECKING:
    from glassboost.testing.baselines import TrainingBaseline


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("glassboost").addoption(
        UPDATE_FLAG,
        action="store_true",
        help="store each run that the training_baseline fixture sees as its new baseline",
    )


@pytest.fixture
def training_baseline(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> "TrainingBaseline":
    """Compare a glassboost run with the baseline that is stored beside the test."""
    from glassboost.testing.baselines import TrainingBaseline

    return TrainingBaseline(
        request.path.parent / "baselines" / request.path.stem,
        request.node.nodeid.partition("::")[2].replace("::", "."),
        tmp_path_factory.mktemp("glassboost"),
        request.config.getoption(UPDATE_FLAG),
    )
