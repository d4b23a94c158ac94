"""import-linter finds circles among siblings, but not those through a package's `__init__`."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("glassboost", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}

    order = list(TopologicalSorter(imports).static_order())  # A `CycleError` names the circle.

    assert order.index("glassboost.trace.reader") < order.index("glassboost.replaying.recompute")
