"""What the import contracts in pyproject.toml cannot express."""

from graphlib import TopologicalSorter

import grimp


def test_modules_form_no_import_cycle():
    """Imports inside functions count too."""
    graph = grimp.build_graph("choicec", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("choicec.compiler.design") < order.index("choicec.compiler.pipeline")
