"""Which arrays to keep while a round is grown again for one of them.

All histograms of a deep tree take gigabytes, and growing it again for each would take hours. So
the arrays that are likely to be requested next are kept too: more of them on a second request.
"""

import pyarrow as pa

# (tree, node). The node is None for an array of a whole tree.
Slot = tuple[int, int | None]

_FIRST_BYTES, _LATER_BYTES = 2 << 20, 64 << 20


def slots_to_keep(
    nodes: pa.Table, asked: Slot, previous: Slot | None, bytes_each: int
) -> dict[Slot, int | None]:
    """Return `asked` and the slots that follow it in the caller's order, with their depths.

    nodes : the round's rows of that table
    previous : what the caller last asked of this round and keyword
    """
    rows = zip(*(nodes[name].to_pylist() for name in ("tree", "node", "depth")), strict=True)
    depths: dict[Slot, int | None] = {
        (tree, None if asked[1] is None else node): None if asked[1] is None else depth
        for tree, node, depth in rows
    }
    if asked not in depths:
        return {}
    goes_across_trees = previous is not None and previous[0] != asked[0]
    order = sorted(depths, key=lambda slot: slot[::-1] if goes_across_trees else slot)
    count = max((_FIRST_BYTES if previous is None else _LATER_BYTES) // max(bytes_each, 1), 1)
    if previous in depths and order.index(previous) > order.index(asked):
        order.reverse()
    start = order.index(asked)
    return {slot: depths[slot] for slot in (order[start:] + order[:start])[:count]}
