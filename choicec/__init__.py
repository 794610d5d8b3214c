"""A modelling language and compiler for pricing and choice analysts.

Names load on first use, so that importing choicec and checking a spec stay quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from choicec.analysis.export import export
    from choicec.api.backtesting import backtest
    from choicec.api.checking import check
    from choicec.api.diffing import diff
    from choicec.api.equations import from_equations
    from choicec.api.estimate_tables import export_estimates
    from choicec.api.fit import Fit, SplitFit
    from choicec.api.loading import load_fit
    from choicec.api.model import Model, compile, simulate
    from choicec.api.model_comparison import compare, sweep
    from choicec.api.specs import load, parse
    from choicec.dsl.diagnostics import Diagnostic, SpecError, SpecWarning
    from choicec.dsl.ir.spec import Spec
    from choicec.report.exporting import write_report

__all__ = [
    "Diagnostic",
    "Fit",
    "Model",
    "Spec",
    "SpecError",
    "SpecWarning",
    "SplitFit",
    "backtest",
    "check",
    "compare",
    "compile",
    "diff",
    "export",
    "export_estimates",
    "from_equations",
    "load",
    "load_fit",
    "parse",
    "simulate",
    "sweep",
    "write_report",
]

_MODULES = {
    "analysis.export": ("export",),
    "api.backtesting": ("backtest",),
    "api.model_comparison": ("compare", "sweep"),
    "api.diffing": ("diff",),
    "api.equations": ("from_equations",),
    "api.estimate_tables": ("export_estimates",),
    "api.fit": ("Fit", "SplitFit"),
    "api.loading": ("load_fit",),
    "api.model": ("Model", "compile", "simulate"),
    "api.specs": ("load", "parse"),
    "api.checking": ("check",),
    "dsl.diagnostics": ("Diagnostic", "SpecError", "SpecWarning"),
    "dsl.ir.spec": ("Spec",),
    "report.exporting": ("write_report",),
    "notebook": ("load_ipython_extension",),
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("choicec")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"choicec.{module}"), name)
    raise AttributeError(f"module 'choicec' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
