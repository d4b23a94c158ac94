"""The libraries whose models can be replayed.

The code that is specific to one library is in its package here. The package's `adapter` module has
an `ADAPTER`, which follows `protocol.Adapter`, and its `releases` module is read by `changes`.
"""

# A model goes to the first of these whose adapter recognises it.
LIBRARIES = ("xgboost", "lightgbm", "sklearn", "catboost")
# The library whose format and parameters glassboost's own models have.
OWN_FORMAT = "xgboost"
