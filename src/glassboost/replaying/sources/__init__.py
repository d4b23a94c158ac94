"""The libraries whose models can be replayed.

Each has a package here that holds all that is its own. The package's `adapter` module has an
`ADAPTER`, which follows `protocol.Adapter`, and its `releases` module is read by `changes`.
"""

# In the order in which they are asked whether a model is theirs.
LIBRARIES = ("xgboost",)
