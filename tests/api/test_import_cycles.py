import grimp
import networkx as nx


def test_api_has_no_import_cycle():
    """Function-level imports count; imports under `TYPE_CHECKING` do not."""
    graph = grimp.build_graph("choicec", exclude_type_checking_imports=True, cache_dir=None)
    modules = graph.find_descendants("choicec.api")
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    assert "choicec.api.comparables" in imports["choicec.api.model"]
    assert list(nx.simple_cycles(nx.DiGraph(imports))) == []
