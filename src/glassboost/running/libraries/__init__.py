"""For each library, which of its functions train a model, and how to copy what they were given."""

from functools import partial

from glassboost.running import hooks
from glassboost.running.libraries import catboost, lightgbm, own, sklearn, xgboost
from glassboost.running.session import Session


def watch_libraries(session: Session) -> None:
    """None of them is imported here."""
    hooks.after_import(
        {
            module: partial(connect, session)
            for library in (xgboost, lightgbm, catboost, sklearn, own)
            for module, connect in library.CONNECTORS.items()
        }
    )
