"""The grow loop and its back ends."""
