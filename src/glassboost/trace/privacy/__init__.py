"""The `private` level: ranks for thresholds, codes for categories, and keyed digests.

The recorder stores a `Redactor`'s output, and `trace.private_view` applies one to a trace in
memory. docs/trace-format.md lists the rules.
"""

# A sum over fewer rows is withheld.
FEWEST_ROWS = 20

READING_NOTE = (
    "A private trace gives a threshold as the number of its cut, and a category or class as its "
    "code. Sums, gains and leaf values are rounded. They are unknown where they would describe "
    f"fewer than {FEWEST_ROWS} rows or a few extreme ones, and totals of gains leave those out."
)
