"""The simulator's operations on one fit, with results in the form that the page reads."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from choicec.api.fit import Fit, SplitFit
from choicec.report.text import to_records
from choicec.simulator import exports
from choicec.simulator.baseline import Baseline
from choicec.simulator.catalog import Catalog
from choicec.simulator.scenario import Scenario, format_diagnostic
from choicec.simulator.state import NamedScenario, ScenarioList, ScenarioState, View

_CACHED_VIEW_COUNT = 4
_MAX_WARNINGS = 20


class Simulator:
    def __init__(self, fit: Fit | SplitFit, fit_path: Path) -> None:
        self._fit, self._fit_path, self.catalog = fit, fit_path, Catalog(fit)
        self.get_baseline = lru_cache(_CACHED_VIEW_COUNT)(partial(Baseline, self.catalog))

    def describe_fit(self) -> dict[str, Any]:
        warnings = [format_diagnostic(x) for x in self._fit.diagnostics[:_MAX_WARNINGS]]
        return self.catalog.to_record() | {"title": self._fit_path.stem, "warnings": warnings}

    def describe_view(self, view: View) -> dict[str, Any]:
        """Return each product's owner, and its values in the order of the catalog's columns."""
        baseline = self.get_baseline(view)
        prices = baseline.price_summary.to_dict("index")
        products = [
            {
                "name": name,
                "owner": baseline.owners.get(name),
                "values": values,
                "prices": prices.get(name),
            }
            for name, *values in baseline.values.itertuples()
        ]
        return {"products": products}

    def build_scenario(self, state: ScenarioState) -> Scenario:
        return Scenario(self.get_baseline(state.view), state)

    def evaluate_state(self, state: ScenarioState) -> dict[str, Any]:
        scenario = self.build_scenario(state)
        comparison = scenario.compare_sums()
        return {
            "products": to_records(comparison.products),
            "totals": to_records(comparison.totals),
            "prices": to_records(scenario.prices.rename_axis("product")),
            "responding": [assignment.product for assignment in scenario.responses],
            "errors": [vars(error) for error in scenario.errors],
            "actions": scenario.format_actions(),
        }

    def export_spec(self, named: NamedScenario) -> str:
        scenario = self.build_scenario(named.state)
        return exports.format_spec(named.name, scenario, self._fit_path.name)

    def export_workbook(self, request: ScenarioList) -> bytes:
        scenarios = [(x.name, self.build_scenario(x.state)) for x in request.scenarios]
        return exports.build_workbook(scenarios)
