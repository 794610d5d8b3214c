"""The report of a fit: answers first, then warnings, evidence, the spec and the data's hash."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from choicec.analysis import plots
from choicec.analysis.evaluation.fitted_volumes import compute_fitted_volumes, summarize_products
from choicec.analysis.evaluation.plots import plot_fitted_volumes
from choicec.analysis.markets.equilibrium import get_equilibrium
from choicec.analysis.model_description import format_headline
from choicec.analysis.parameter_descriptions import describe_parameter_block
from choicec.analysis.queries.recommendations import Recommendation
from choicec.analysis.queries.timelines import find_time_column
from choicec.api.fit import Fit
from choicec.dsl.diagnostics import SpecError
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.printing import format_expression
from choicec.inference.results import POINT_METHODS
from choicec.report import findings
from choicec.report.html import Section, build_spec_chapter, build_warnings_chapter, write_page
from choicec.report.planning_sections import build_planning_sections
from choicec.report.query_results import QueryResults, RunResults
from choicec.report.survey_sections import build_survey_sections
from choicec.report.text import format_method_summary, format_number, get_holdout_scores

_MAX_PLOTTED_GROUPS = 6


def write_report(path: Path, title: str, run_results: RunResults) -> None:
    answers = list(build_planning_sections(run_results))
    fits, warnings = run_results.groups, run_results.diagnostics
    evidence: list[Section] = []
    with suppress(SpecError):  # A left side that cannot be inverted has no volume.
        evidence.append(_build_volume_section([fit for fit, _ in fits.values()]))
    for group_index, (group, (fit, query_results)) in enumerate(fits.items()):
        include_figures = group_index < _MAX_PLOTTED_GROUPS
        for chapter, sections in (
            (answers, _build_query_sections(fit, query_results, include_figures)),
            (evidence, _build_evidence_sections(fit, include_figures)),
        ):
            for section in sections:
                section.title = section.title if group is None else f"{group}: {section.title}"
                if section.finding and group is not None:
                    section.finding.label += f": {group}"
                chapter.append(section)
    fit = next(iter(fits.values()))[0]
    subtitle = (
        format_headline(fit.fitted.design) if len(fits) == 1 else f"{len(fits):,} separate fits"
    )
    if fit.method in POINT_METHODS:
        interval_text = f"Ranges are {fit.interval:.0%} confidence intervals."
    else:
        probability_text = f"{fit.interval:.0%} probability"
        interval_text = (
            f"Ranges hold the true value with {probability_text}, if the model is right."
        )
    warning_sections = build_warnings_chapter(warnings)
    warning_sections[0].finding = findings.summarize_confidence(interval_text, warnings)
    chapters = {
        "Answers": answers,
        "Warnings": warning_sections,
        "Evidence": evidence,
    }
    write_page(
        path, title, subtitle, chapters | {"The spec": build_spec_chapter(fit.spec, fit.hashes)}
    )


def _build_query_sections(
    fit: Fit, results: QueryResults, include_figures: bool
) -> Iterator[Section]:
    if len(results.asks) or len(results.expectations):
        definitions = {
            ask.name.name: format_expression(ask.value) for ask in fit.spec.find_all(st.Ask)
        }
        tables = (
            results.asks.assign(definition=results.asks["question"].map(definitions)),
            results.expectations,
        )
        yield Section("Questions", tables=[table for table in tables if len(table)])
    for block in fit.spec.find_all(st.Optimize):
        yield _build_recommendation_section(block, results.recommendations[block.name.text])
    for kind, block_tables in results.blocks.items():
        for name, table in block_tables.items():
            if kind == "scenario":
                yield _build_scenario_section(fit, name, table, include_figures)
            else:
                notes, warnings = table.attrs["notes"], table.attrs["diagnostics"]
                yield Section(f"{kind.capitalize()}: {name}", notes, warnings, tables=[table])
    yield from build_survey_sections(fit, include_figures)
    with suppress(SpecError):  # A model with no price has no elasticities to show.
        yield _build_elasticity_section(fit, include_figures)


def _pivot_by_product(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Pivot the scenario `table` to one row per product, sorted by descending absolute change."""
    rows = table[table["alternative"].notna()]
    if not len(rows):
        return [table]
    first, *others = (
        quantity_rows.set_index("alternative")
        for _, quantity_rows in rows.groupby("quantity", sort=False)
    )
    quantity = first["quantity"].iloc[0]
    format_value = (lambda x: f"{x:.2%}") if quantity == "share" else format_number
    wide = pd.DataFrame(
        {
            f"{quantity} now": first["baseline"].map(format_value),
            f"{quantity} then": first["scenario"].map(format_value),
        }
    )
    new_products = first[first["change"].isna()]
    for product, (low, high) in new_products[["scenario_lower", "scenario_upper"]].iterrows():
        wide.loc[str(product), f"{quantity} then"] += (
            f" ({format_value(low)} to {format_value(high)})"  # type: ignore[operator]
        )
    for quantity_rows in (first, *others)[len(others) > 0 :]:
        wide[f"change in {quantity_rows['quantity'].iloc[0]}"] = quantity_rows.dropna(
            subset="change"
        ).apply(findings.format_change, axis=1)
    order = (
        (first["scenario"] - first["baseline"])
        .abs()
        .sort_values(ascending=False, kind="stable")
        .index
    )
    return [wide.loc[order].rename_axis("product")]


def _build_scenario_section(
    fit: Fit, name: str, table: pd.DataFrame, include_figures: bool
) -> Section:
    context = next(iter(fit.get_contexts().values()))
    statement = context.find_statement(name)
    assert isinstance(statement, st.Scenario)
    title = findings.describe_scenario(statement)
    section = Section(
        title,
        findings.describe_totals(table) + table.attrs["notes"],
        tables=_pivot_by_product(table),
        source=f"scenario {name}",
        finding=findings.summarize_scenario(title, table),
    )
    section.warnings = table.attrs["diagnostics"]
    baseline, owner, actions = context.baseline, None, statement.actions
    if actions and {action.kind for action in actions} in ({"add"}, {"remove"}):
        with suppress(SpecError):  # Removing a product from some markets only is no launch.
            launch = fit.launch(name)
            parts = [
                f"{row.fraction:.0%} ({row.fraction_lower:.0%} to {row.fraction_upper:.0%}) "
                f"{'from ' * (row.source != 'new to the category')}{row.source}"
                for row in launch.itertuples()
                if row.source != "total" and row.units
            ]
            verb = "added" if actions[0].kind == "add" else "removed"
            if len(parts) > 1:
                sources = "; ".join(parts)
                section.notes.append(
                    f"Where the units of the {verb} products come from: {sources}."
                )
    if actions and isinstance(actions[-1], st.Equilibrium):
        section.tables += _tabulate_equilibrium(fit, name)
    if include_figures:
        section.figures.append(plots.plot_changes(table, title))
        if baseline.owners and baseline.products:
            changed_rows = table[table["alternative"].isin(baseline.products.levels)].dropna(
                subset="change"
            )
            rows = baseline.select_rows(
                changed_rows["alternative"].iloc[changed_rows["change"].abs().argmax()]
            )
            owner = baseline.owners.to_texts()[rows][0]
        if (
            find_time_column(baseline)
            and (owner or not context.notes)
            and baseline.volumes is not None
        ):
            section.figures.append(fit.plot.over_time(name, of=owner))
    return section


def _tabulate_equilibrium(fit: Fit, name: str) -> list[pd.DataFrame]:
    """Return each product's mean price before and after, and the change in consumer surplus."""
    context = next(iter(fit.get_contexts().values()))
    equilibrium = get_equilibrium(context.get_scenario_data(name))
    assert equilibrium is not None
    sides = {"price now": context.baseline, "price then": equilibrium.get_estimated_data()}
    prices = {
        column: pd.Series(np.asarray(data.price)[data.available_rows])
        .groupby(data.rows.products.to_texts()[data.available_rows], sort=False)
        .mean()
        for column, data in sides.items()
    }
    surplus = fit.consumer_surplus(name).rename(columns={"quantity": "change in consumer surplus"})
    return [pd.DataFrame(prices).rename_axis("product"), surplus]


def _build_recommendation_section(block: st.Optimize, recommendation: Recommendation) -> Section:
    finding = findings.summarize_recommendation(block, recommendation)
    prices = recommendation.prices
    prices = prices.assign(multiplier=(prices["multiplier"] - 1).map("{:+.1%}".format))
    prices = prices.rename(
        columns={
            "alternative": "product",
            "multiplier": "move",
            "baseline": "average now",
            "optimum": "average then",
        }
    )
    notes = [
        " ".join(finding.lines),
        *recommendation.notes,
        *findings.describe_totals(recommendation.outcomes),
    ]
    tables = [x for x in (recommendation.totals, prices, recommendation.binding_rules) if len(x)]
    subject = recommendation.totals["products"].iloc[0]
    title = f"Best {'prices' if len(prices) else 'assortment'} for {subject}"
    return Section(
        title,
        notes,
        recommendation.diagnostics,
        tables=tables,
        source=f"optimize {block.name.text}",
        finding=finding,
    )


def _build_elasticity_section(fit: Fit, include_figures: bool) -> Section:
    table = fit.elasticities(among=fit.plot.list_largest_products())
    own_price_rows = table[(table["responding"] == table["changed"]) | table["responding"].isna()]
    notes = [
        "The per cent change in units when the price rises by 1%. Below -1, a rise loses revenue."
    ]
    section = Section("Price sensitivity", notes + table.attrs["notes"])
    if len(own_price_rows):
        section.finding = findings.summarize_elasticities(own_price_rows)
    section.tables = [
        own_price_rows.drop(columns="changed").rename(columns={"responding": "product"})
    ]
    if include_figures and len(table) > 1:
        section.figures.append(plots.plot_elasticity_heat_map(table, "price"))
    if len(own_price_rows) >= plots.MAX_ROWS - 1:
        section.notes.append("These are the largest products; `choicec elasticity` gives them all.")
    return section


def _build_volume_section(fits: list[Fit]) -> Section:
    """One section covers every `split by` group, since a group is often one product."""
    volumes = compute_fitted_volumes([fit.fitted for fit in fits])
    note = (
        "The volume in the fitted rows, beside the model's mean for them. "
        "`bias` is the fitted total's error, relative to the actual total."
    )
    if volumes.index.nlevels > 1:
        note += f" `wmape` is the absolute error by {volumes.index.names[1]}, on the same scale."
    return Section(
        "Actual against fitted volume",
        [note],
        figures=[plot_fitted_volumes(volumes)],
        tables=[summarize_products(volumes)],
    )


def _build_evidence_sections(fit: Fit, include_figures: bool) -> Iterator[Section]:
    design = fit.fitted.design
    yield Section("Goodness of fit", tables=[fit.statistics().to_frame()])
    if fit.holdout_log_density is not None:
        scores = get_holdout_scores(fit)
        density = f"Log predictive density of the held-out rows: {fit.holdout_log_density:.2f}."
        notes, tables = [*scores.attrs["notes"], density], [scores] if len(scores) else []
        yield Section("Accuracy in the held-out rows", notes, tables=tables)
    if include_figures:
        note = "Data simulated from the fitted model, beside the real data. They should agree."
        yield Section(
            "Does the model reproduce the data?", [note], figures=[fit.plot.posterior_predictive()]
        )
        if design.shares and design.shares.tree.block:
            yield Section("Which products compete", figures=[fit.plot.tree()])
    descriptions = {
        name: describe_parameter_block(design, block)
        for block in design.parameters.blocks
        for name in block.names[:1]
    }
    summary = fit.summary(effects=len(design.parameters.position_of) <= 200)
    description_table = pd.DataFrame(
        {"term": [b.name for b in design.parameters.blocks], "meaning": list(descriptions.values())}
    )
    section = Section(
        "Parameters", [format_method_summary(fit)], tables=[summary, description_table]
    )
    section.figures = [fit.plot.coefficients()] if include_figures else []
    yield section
    if fit.fitted.result.gmm:
        note = (
            "A first-stage F below 10 means weak instruments. A small p-value for Hansen's J means "
            "that the instruments disagree, so one of them or the model is wrong."
        )
        yield Section("Instrument tests", [note], tables=[fit.instrument_tests()])
    if fit.fitted.result.robust_errors and len(errors := fit.robust_errors()):
        notes = [
            fit.fitted.result.clustering.describe_errors(),
            "The first column is the likelihood's own sd, and the second is behind every interval "
            "here. The others allow for shocks that are shared within one key.",
        ]
        yield Section("What the intervals allow for", notes, tables=[errors])
