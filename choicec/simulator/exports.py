"""Scenarios as `.choice` text, and as a workbook."""

import shlex
from collections.abc import Sequence
from io import BytesIO

import pandas as pd

from choicec.analysis.export import write_workbook
from choicec.simulator.actions import create_input_error, format_condition, format_label
from choicec.simulator.scenario import Scenario

EXPORT_NAME = "scenario.choice"


def format_spec(name: str, scenario: Scenario, fit_name: str) -> str:
    """Return a `scenario` block, after a comment with the command that evaluates it."""
    _validate_inputs(name, scenario)
    if not (actions := scenario.format_actions()):
        raise create_input_error("the scenario has no edits to export", "Change a cell first.")
    view = scenario.state.view
    condition = format_condition(scenario.catalog, view)
    options = {"--where": condition, "--draws": scenario.catalog.draw_count}
    command = ["choicec", "scenario", fit_name, EXPORT_NAME]
    command += [word for flag, x in options.items() if x for word in (flag, str(x))]
    comments = ["For the simulator's numbers, run:", f"  {shlex.join(command)}"]
    if view.shelf is not None:
        comments.append(f"Its baseline is the `scenario` column of the scenario `{view.shelf}`.")
    lines = [f"# {line}" for comment in comments for line in comment.splitlines()]
    lines += [f"scenario {format_label(name)} {{", *(f"  {action}" for action in actions), "}"]
    return "\n".join(lines) + "\n"


def build_workbook(scenarios: Sequence[tuple[str, Scenario]]) -> bytes:
    """Return an xlsx file in which each sheet stacks the tables of the named `scenarios`."""
    tables = []
    for name, scenario in scenarios:
        _validate_inputs(name, scenario)
        comparison, own = scenario.compare_sums(), scenario.state.owner or "edited products"
        labels = {"own": own, "rivals": "other products", "category": "category"}
        totals = comparison.totals.assign(group=comparison.totals["group"].map(labels))
        prices = scenario.prices.drop(columns=["min", "max"]).rename(columns={"mean": "scenario"})
        prices.insert(0, "baseline", scenario.baseline.price_summary["mean"])
        tables.append(
            {
                "Totals": totals.dropna(subset="group").set_index(["group", "quantity"]),
                "Products": comparison.products.set_index(["product", "quantity"]),
                "Prices": prices.rename_axis("product"),
                "Actions": pd.DataFrame({"action": scenario.format_actions()}),
            }
        )
        rows = format_condition(scenario.catalog, scenario.state.view) or "all"
        tables[-1]["Filters"] = pd.DataFrame({"rows": [rows], "shelf": [scenario.state.view.shelf]})
    names, buffer = [name for name, _ in scenarios], BytesIO()
    sheets = {
        sheet: pd.concat([x[sheet] for x in tables], keys=names, names=["name"])
        for sheet in tables[0]
    }
    for sheet in ("Actions", "Filters"):
        sheets[sheet] = sheets[sheet].droplevel(1)
    write_workbook(sheets, buffer)
    return buffer.getvalue()


def _validate_inputs(name: str, scenario: Scenario) -> None:
    """An export has no cell to show an error beside, so it must not omit an edit."""
    for error in scenario.errors:
        subject = " ".join(filter(None, [error.product, error.column])) or "the rivals' response"
        raise create_input_error(f"cannot export `{name}`, because of {subject}", error.message)
