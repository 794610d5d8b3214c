"""The report's conjoint sections: importances, part-worths and willingness to pay."""

from collections.abc import Iterator
from contextlib import suppress

from choicec.analysis.queries.conjoint import plots
from choicec.api.fit import Fit
from choicec.dsl.diagnostics import SpecError
from choicec.report.html import Section


def build_survey_sections(fit: Fit, include_figures: bool) -> Iterator[Section]:
    """Yield the sections that the model of `fit` supports, if its response is a survey's."""
    if fit.spec.kind != "choice" and fit.fitted.design.outcome.category_codes is None:
        return
    with suppress(SpecError):  # The model may have no main effect.
        table = fit.importances()
        part_worths = table.loc[:, ~table.columns.str.startswith("importance")]
        section = Section("Attribute importances and part-worths", table.attrs["notes"])
        section.tables = [plots.summarize_attributes(table), part_worths]
        if include_figures:
            section.figures = [plots.plot_importances(table), plots.plot_part_worths(table)]
        yield section
    with suppress(SpecError):  # The model may have no price.
        if len(table := fit.willingness_to_pay()):
            yield Section("Willingness to pay", table.attrs["notes"], tables=[table])
        table = fit.willingness_to_pay_distribution()
        section = Section("Willingness to pay across people", table.attrs["notes"], tables=[table])
        section.figures = [plots.plot_wtp_distribution(table)] if include_figures else []
        yield section
