"""Every family and method, from a data frame, at a usual size and at ten times that.

`python -m benchmarks.families [NAME...]`. statsmodels is the peer where it has the same model.
"""

import sys
import warnings

import numpy as np  # noqa: F401 - the peer's formulas name it

import choicec
from benchmarks.support.timing import print_row, time_call
from benchmarks.support.variety import FAMILIES

_METHODS = ("mle", "laplace", "nuts")
_TERMS = "np.log(price) + promo + heat"


def build_statsmodels_fitters():

    import statsmodels.api as sm
    import statsmodels.formula.api as smf
    from statsmodels.othermod.betareg import BetaModel

    def build_fitter(model, formula=f"y ~ {_TERMS}", **options):
        return lambda frame: model(formula, frame, **options).fit(disp=False).bse

    return {
        "normal": build_fitter(smf.ols),
        "lognormal": build_fitter(smf.ols, f"np.log(y) ~ {_TERMS}"),
        "gamma": build_fitter(smf.glm, family=sm.families.Gamma(sm.families.links.Log())),
        "poisson": build_fitter(smf.poisson),
        "negative_binomial": build_fitter(smf.negativebinomial),
        "bernoulli": build_fitter(smf.logit),
        "binomial(trials = 20)": build_fitter(
            smf.glm, f"y + I(20 - y) ~ {_TERMS}", family=sm.families.Binomial()
        ),
        "beta": build_fitter(BetaModel.from_formula),
    }


def fit_case(case, method):
    return choicec.compile(choicec.parse(case.spec), case.frame).fit(method, seed=1, progress=False)


def main(names):
    fitters = build_statsmodels_fitters()
    print_row("Model", *(f"`{method}`" for method in _METHODS), "Least ESS", "statsmodels")
    for name in names:
        cases = [FAMILIES[name](times) for times in (1, 10)]
        fit_case(cases[0], "mle")  # Loads this family's kernels.
        runs = {
            method: [time_call(fit_case, case, method) for case in cases] for method in _METHODS
        }
        cells = [
            " / ".join(f"{seconds:.2f}" for _, seconds in method_runs)
            for method_runs in runs.values()
        ]
        sizes = " / ".join(f"{fit.summary()['ess_bulk'].min():,.0f}" for fit, _ in runs["nuts"])
        peer_seconds = [
            time_call(fitters[name], c.frame)[1] for c in (cases[0], *cases) if name in fitters
        ]
        print_row(name, *cells, sizes, " / ".join(f"{seconds:.2f}" for seconds in peer_seconds[1:]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:] or FAMILIES)
