"""The products that the labels of an `optimize` block refer to."""

from dataclasses import replace

import numpy as np

from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.data.values import Labels, find_label
from choicec.compiler.prediction.series_keys import find_series_keys
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir import statements as st


def assign_product_key(data: ScenarioData, statement: st.Optimize) -> ScenarioData:
    """Return `data` with products, if it is a regression without any and `statement` has `between`.

    They are the levels of the model's grouping column that holds the most products named in
    `statement` or, if it names none, of the finest one that has one owner for each level.
    """
    if data.products or not statement.find_all(st.ShelfPrice):
        return data
    owners, scores = data.owners, []
    names = [x for x in _list_labels(statement) if not _has_level(owners, x)]
    for key in find_series_keys(data.fitted):
        labels = data.scope.evaluate_groups(key)
        match_count = sum(_has_level(labels, name) for name in names)
        is_owned = owners is not None and _is_nested_in(labels, owners)
        if len(key) == 1 and (match_count or is_owned):
            scores.append(((match_count, is_owned, len(labels.levels)), key))
    if not scores:
        return data
    data = replace(data, product_key=max(scores, key=lambda pair: pair[0])[1])
    return replace(data, compared_with=data)


def describe_ambiguous_labels(data: ScenarioData, statement: st.Optimize) -> list[str]:
    """Return a note for each label that selects a product, although an owner has that name too."""
    notes, owners = [], data.owners
    for name in _list_labels(statement):
        if owners is None or not (_has_level(data.products, name) and _has_level(owners, name)):
            continue
        owned_rows = owners.codes == find_label(name, owners.levels)
        if (owned_rows != data.select_rows(name))[data.available_rows].any():
            notes.append(
                f"`{name}` is both a product and an owner, and selects only the product. To select "
                "the owner, list its products."
            )
    return notes


def _list_labels(statement: st.Optimize) -> list[str]:
    nodes = [node for line in statement.directives for node in line.walk()]
    labels = [node.text for node in nodes if isinstance(node, ex.Label)]
    texts = [
        node.value
        for line in statement.find_all(st.Constraint)
        for node in line.walk()
        if isinstance(node, ex.Text)
    ]
    return list(dict.fromkeys([*labels, *texts]))


def _has_level(labels: Labels | None, name: str) -> bool:
    return labels is not None and find_label(name, labels.levels) is not None


def _is_nested_in(inner: Labels, outer: Labels) -> bool:
    """Return whether `outer` varies, and has one value for each level of `inner`."""
    is_labelled = (inner.codes >= 0) & (outer.codes >= 0)
    pairs = np.unique((inner.codes * len(outer.levels) + outer.codes)[is_labelled])
    inner_codes, outer_codes = np.divmod(pairs, len(outer.levels))
    return len(np.unique(inner_codes)) == len(pairs) and len(np.unique(outer_codes)) > 1
