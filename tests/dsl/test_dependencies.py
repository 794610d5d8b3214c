import choicec
from choicec.dsl.ir.dependencies import walk_dependencies, walk_with_context
from choicec.dsl.ir.expressions import Call, Name


def list_names(text, **options):
    spec = choicec.parse(text)
    nodes = walk_dependencies(spec.equations[0].parts, spec.lets, **options)
    return [node.name for node in nodes if isinstance(node, Name)]


def test_definitions_expand_once_in_source_order():
    assert list_names("let a = x + b\nlet b = z\ny ~ a + b + w") == [*"axbzbw"]


def test_cyclic_definitions_terminate():
    assert list_names("let a = b\nlet b = a\ny ~ a") == [*"aba"]


def test_leaf_children_are_skipped():
    text = "let a = mean(x) + z\ny ~ a"
    assert list_names(text, is_leaf=lambda node: isinstance(node, Call)) == ["a", "z"]


def test_name_expands_to_each_resolved_definition():
    text = "let p_a = x\nlet p_b = z\ny ~ p"
    assert list_names(text, resolve_name=lambda name: [f"{name}_a", f"{name}_b"]) == [*"pxz"]


def test_definitions_expand_once_per_context():
    def list_children(node, is_in_call):
        return [(child, is_in_call or isinstance(node, Call)) for child in node.iter_children()]

    spec = choicec.parse("let a = x\ny ~ a + log(a) + exp(a)")
    pairs = walk_with_context([(spec.equations[0].parts[0], False)], spec.lets, list_children)
    assert [flag for node, flag in pairs if getattr(node, "name", "") == "x"] == [False, True]
