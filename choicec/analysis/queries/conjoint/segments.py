"""The coefficients of each segment of respondents: a person, a latent class, or everyone."""

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.design import Design
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.ir import statements as st


class SegmentCoefficients:
    """Locates coefficients among the columns `names` of a fit's draws."""

    def __init__(self, design: Design, names: list[str]) -> None:
        wtp_space = design.spec.find_first(st.WtpSpace)
        self._index_by_name = {name: index for index, name in enumerate(names)}
        components = design.shares.components if design.shares else [design.outcome]
        self._terms_by_class = [
            [term for term in component.predictor.terms if term.block] for component in components
        ]
        self.terms = self._terms_by_class[0]
        """With latent classes, the first class's copies."""
        price_name = wtp_space.price.name if wtp_space else None
        self.money_term = next((term for term in self.terms if term.name == price_name), None)
        """Under `wtp_space`, the price term. The other coefficients are in its units."""
        groupings = [
            grouping
            for grouping in design.predictors.groupings
            if grouping.time_series is None
            and (design.shares is None or grouping.group.granularity == "cases")
        ]
        groups = [grouping.group for grouping in groupings]
        person = max(groups, key=lambda group: len(group.labels.levels), default=None)
        self._person_count = len(person.labels.levels) if person else 1
        self._effects = [
            effect
            for grouping in groupings
            if person and grouping.group.columns == person.columns
            for effect in grouping.effects
        ]
        blocks = (block for block in design.parameters.blocks if block.role == "share")
        self._share_indexes = self._find_indexes([x for block in blocks for x in block.names])
        self.count = len(components) * self._person_count

    def _find_indexes(self, names: list[str]) -> Ints:
        return np.array([self._index_by_name[name] for name in names], dtype=np.int64)

    def find_term_indexes(self, term: PlannedTerm) -> Ints:
        """Return the index in a draw of each coefficient of `term`, by [segment, column]."""
        copies = [terms[self.terms.index(term)] for terms in self._terms_by_class]
        return np.concatenate([self._find_person_indexes(copy) for copy in copies])

    def _find_person_indexes(self, term: PlannedTerm) -> Ints:
        assert term.block is not None and term.columns is not None
        indexes = np.tile(self._find_indexes(term.block.names), (self._person_count, 1))
        for effect in self._effects:
            if effect.term is term and effect.columns.labels == term.columns.labels:
                indexes[effect.level, effect.column] = self._find_indexes(effect.block.names)
        return indexes

    def get_weights(self, draw: Floats) -> Floats:
        """Return each segment's share of the respondents in `draw`."""
        shares = draw[self._share_indexes] if len(self._share_indexes) else np.ones(1)
        return np.repeat(shares / shares.sum() / self._person_count, self._person_count)


def list_coefficient_names(term: PlannedTerm) -> list[str]:
    """Return the names of the coefficients of `term`, without a class label."""
    assert term.block is not None and term.columns is not None
    labels = (label[:-1] if term.class_label else label for label in term.columns.labels)
    return [term.block.format_name(",".join(label)) for label in labels]
