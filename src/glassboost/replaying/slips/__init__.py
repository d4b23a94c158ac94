"""The usual mistakes in the data given to a replay, and the search for the one that was made."""
