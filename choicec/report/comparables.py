"""A comparables fit as text, as JSON and as the shared HTML report."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from choicec.api.comparables import ComparablesFit, SplitComparablesFit, Tuning
from choicec.comparables import plots
from choicec.comparables.description import describe_dataset, format_headline
from choicec.dsl.diagnostics import format_count
from choicec.report.html import Section, build_spec_chapter, build_warnings_chapter, write_page
from choicec.report.text import format_number, format_table, to_records

_FRACTION_COLUMNS = (
    *("gap", "effect", "typical_effect", "coverage", "coverage_lost"),
    *("error", "error_of_median", "held_out_error", "held_out_error_of_median"),
)
_R2_COLUMNS = ("r2", "current", "booster", "lasso", "random_forest")
_MAX_PLOTTED_FAMILIES = 12
_MAX_TEXT_ROWS, _MAX_HTML_ROWS, _WORKED_EXAMPLE_COUNT = 10, 200, 3


def build_display_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with fractions as percentages and each peer list joined into one string."""
    display_table = (
        join_peer_lists(table)
        .reset_index(drop=True)
        .replace("", None)
        .round(dict.fromkeys(_R2_COLUMNS, 3))
    )
    fractions = [name for name in display_table.columns if name in _FRACTION_COLUMNS]
    display_table[fractions] = (100 * display_table[fractions].astype(float)).round(1)
    return display_table.rename(columns={name: f"{name} %" for name in fractions})


def join_peer_lists(table: pd.DataFrame) -> pd.DataFrame:
    """Join each list in the `comparables` column of `table` into one string, for files and HTML."""
    if "comparables" not in table:
        return table
    return table.assign(comparables=table["comparables"].map("; ".join))


def format_comparables_table(table: pd.DataFrame) -> str:
    return format_table(build_display_table(table))


def format_fit(fit: ComparablesFit) -> str:
    parts = [
        format_headline(fit.dataset),
        format_comparables_table(fit.summary()),
        format_comparables_table(fit.weights()),
    ]
    coverage = fit.coverage()
    return "\n\n".join([*parts, format_comparables_table(coverage)] if len(coverage) else parts)


def format_run(fit: ComparablesFit) -> str:
    prices = fit.predict().drop(columns="comparables")
    parts = [format_fit(fit)]
    for title, rows in _select_notable_contracts(prices, _MAX_TEXT_ROWS):
        parts.append(f"{title}:\n{format_comparables_table(rows)}")
    return "\n\n".join(parts)


def build_fit_record(fit: ComparablesFit, rows: bool = False) -> dict[str, object]:
    groups = {group_record.get("group"): group_record for group_record in to_records(fit.summary())}
    for group, group_record in groups.items():
        group_record |= {"group": group, "weights": {}, "weak_drivers": [], "coverage_lost": {}}
    for row in to_records(fit.weights()):
        group_record = groups[row.get("group")]
        group_record["weights"][row["driver"]] = row["weight"]
        group_record["weak_drivers"] += [] if row["beats_probes"] else [row["driver"]]
    for row in to_records(fit.coverage()):
        groups[row.get("group")]["coverage_lost"][row["rule"]] = row["coverage_lost"]
    record: dict[str, object] = {"groups": list(groups.values())}
    record |= {"rows": to_records(fit.predict())} if rows else {}
    return record | {"diagnostics": [diagnostic.to_record() for diagnostic in fit.diagnostics]}


def format_tuning(tuning: Tuning) -> str:
    return (
        f"Cross-validated R² of log10 price:\n{format_comparables_table(tuning.scores)}\n\n"
        f"Keep this in the `comparables` block, in place of its `learner` lines:\n\n{tuning.block}"
    )


def build_tuning_record(tuning: Tuning) -> dict[str, object]:
    groups = [
        {"group": group, **scores, "learner": learner}
        for scores, (group, learner) in zip(
            to_records(tuning.scores), tuning.learners.items(), strict=True
        )
    ]
    diagnostics = [diagnostic.to_record() for diagnostic in tuning.diagnostics]
    return {"groups": groups, "block": tuning.block, "diagnostics": diagnostics}


def write_report(path: Path, title: str, fit: ComparablesFit) -> None:
    subtitle = f"{format_headline(fit.dataset)}."
    subtitle += " Read the warnings before acting on the prices." * bool(fit.diagnostics)
    chapters = {
        "Reference prices": list(_build_price_sections(fit)),
        "Warnings": build_warnings_chapter(fit.diagnostics),
        "What drives price": list(_build_driver_sections(fit)),
        "The spec": [
            Section("Method", describe_dataset(fit.dataset).steps),
            *build_spec_chapter(fit.spec, fit.hashes),
        ],
    }
    write_page(path, title, subtitle, chapters)


def _select_notable_contracts(
    prices: pd.DataFrame, max_rows: int
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield titled tables of up to `max_rows` contracts: the lowest gaps, the highest gaps, and
    those without peers.
    """
    extracts = {
        "furthest below their reference price": prices[prices["gap"] < 0].sort_values("gap"),
        "furthest above their reference price": prices[prices["gap"] > 0].sort_values(
            "gap", ascending=False
        ),
    }
    for description, rows in extracts.items():
        if len(rows):
            yield (
                f"The {format_count(min(max_rows, len(rows)), 'contract')} {description}",
                rows[:max_rows],
            )
    without_peers = prices[prices["peers"] == 0].drop(columns="peers")
    if len(without_peers):
        suffix = f", the first {max_rows}" * (len(without_peers) > max_rows)
        yield (
            f"{format_count(len(without_peers), 'contract')} with no reference price{suffix}",
            without_peers[:max_rows],
        )


def _build_price_sections(fit: ComparablesFit) -> Iterator[Section]:
    prices = fit.predict().reset_index(drop=True)
    notes = [
        "A contract's reference price is the median of its peers' corrected prices, and low and "
        "high are their range. The gap is its own price against the reference.",
        f"{(prices['peers'] > 0).sum():,} of {len(prices):,} contracts have one. The error is the "
        "median size of the gap; the error of median takes the family's median as the reference.",
    ]
    yield Section("Families", notes, tables=[build_display_table(fit.summary())])
    displayed_rows: list[int] = []
    for title, rows in _select_notable_contracts(
        prices.drop(columns="comparables"), _MAX_HTML_ROWS
    ):
        displayed_rows += rows.index[rows["gap"].notna()].tolist()
        yield Section(title, tables=[build_display_table(rows)])
    if displayed_rows:
        note = "Nearest first. The command choicec peers gives any contract's, with their prices."
        peer_lists = prices.loc[sorted(displayed_rows)].filter(["group", "id", "comparables"])
        yield Section(
            "The peers of those contracts", [note], tables=[build_display_table(peer_lists)]
        )
    for row in to_records(prices[prices["note"] == ""].nsmallest(_WORKED_EXAMPLE_COUNT, "gap")):
        peers = fit.peers(row["id"])
        if "group" in row:
            peers = peers[peers["group"] == row["group"]].drop(columns="group")
        note = (
            f"It pays {format_number(row['price'])}, {row['gap']:+.1%} against its reference price "
            "of "
        )
        note += f"{format_number(row['reference_price'])}."
        yield Section(
            f"The peers of {row['id']}",
            [note],
            tables=[peers.drop(columns="id").reset_index(drop=True)],
        )
    if len(coverage := fit.coverage()):
        note = "The contracts that would have a peer if this rule alone were lifted."
        yield Section(
            "What each rule costs in coverage", [note], tables=[build_display_table(coverage)]
        )


def _build_driver_sections(fit: ComparablesFit) -> Iterator[Section]:
    price_models, batches = (
        fit.learned.price_models,
        {b.family.name: b for b in reversed(fit.batches)},
    )
    largest = sorted(price_models, key=lambda name: -len(fit.dataset.families[name].contracts))
    plotted_families = set(largest[:_MAX_PLOTTED_FAMILIES])
    if len(price_models) > len(plotted_families):
        note = f"The {len(plotted_families)} largest families are drawn below."
        yield Section("All families", [note], tables=[build_display_table(fit.weights())])
    for name, price_model in price_models.items():
        if name not in plotted_families or not price_model.booster:
            continue
        family_fit = fit[str(name)] if isinstance(fit, SplitComparablesFit) else fit
        notes = [
            f"The drivers explain {price_model.r2:.0%} of the variance of log price, "
            "cross-validated. "
            "An effect is the per cent by which a driver moves a contract's price from the "
            "family's usual one."
        ]
        tables = [
            table.drop(columns="group", errors="ignore")
            for table in (family_fit.weights(), family_fit.effects())
        ]
        figures = [family_fit.plot_effects(), plots.plot_gaps(batches[name])]
        yield Section(
            name or "", notes, figures=figures, tables=list(map(build_display_table, tables))
        )
