"""The release number, in a module of its own so that any layer and the build can read it."""

__version__ = "0.2.0"
