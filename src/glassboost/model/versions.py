"""What depends on the XGBoost release that wrote a model.

Most changes of layout show in the file itself, and the reader goes by what it finds:

    base_score        one number in text; from 3.1 a bracketed list with one for each output
    default_left      booleans; from 1.6 integers
    dart's weights    beside `gbtree`; in 3.3 beside `model`; from 3.4 inside `model`
    vector leaves     in `base_weights`, with no covers or gains; from 3.2 in `leaf_weights`
    rounds            implied by `tree_info`; from 2.0 listed in `iteration_indptr`
    category names    signed bytes in `values`; from 3.5 unsigned ones in `utf8_bytes`

`RULES` holds the changes of meaning, which only the version number reveals. Changes of gradients
are in `params.REVISIONS`, since training can ask for them too.
"""

import sys
from typing import NamedTuple

Version = tuple[int, ...]

WRITTEN: Version = (3, 2, 0)
DUMP: Version = (0, 90, 0)  # A dump names no release. This is the last that had no other JSON.
NEWEST_KNOWN: Version = (3, 5)


class Releases(NamedTuple):
    first: Version
    stop: Version


RULES = {
    # From then on, the base_score of binary:logitraw is a margin.
    "logitraw_base_score_is_a_probability": Releases((0,), (1, 3, 1)),
    # Names from pandas are measured in characters but stored in bytes, so the last ones are lost.
    "non_ascii_category_names_are_cut_short": Releases((3, 1), (3, 4)),
    # Unless `max_cat_to_onehot` says otherwise, a split takes one category.
    "one_hot_by_default": Releases((3, 5), (sys.maxsize,)),
}


def applies(rule: str, version: Version | None) -> bool:
    """A file that names no release is read as one of ours."""
    first, stop = RULES[rule]
    return first <= (version or WRITTEN) < stop
