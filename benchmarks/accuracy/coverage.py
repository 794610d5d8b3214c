"""Do 94% intervals hold the truth 94% of the time? The results are in docs/accuracy.md.

Run `python -m benchmarks.accuracy.coverage choices 100 --chains 1`; `--help` lists the studies.
Every repeat draws a new truth and new data in plain NumPy, and fits by NUTS.
"""

import argparse
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

import choicec
from benchmarks.support.datasets import Case, compute_tree_probabilities, simulate_deep_market

_CHOICE_SPEC = """
choice choice among a1, a2, a3, a4, a5, b1, b2, b3, b4, b5
utility ~ price + quality
nests {
  A1 { a1, A2 { a2, A3 { a3, A4 { a4, a5 } } } }
  B1 { b1, B2 { b2, B3 { b3, B4 { b4, b5 } } } }
}
"""


def choices(seed, cases=2000, ratio=lambda rng: rng.beta(5, 1)):
    """Ten alternatives in two branches, each four nests deep. The lambdas follow their default."""
    rng = np.random.default_rng(seed)
    labels = [f"{branch}{n}" for branch in "ab" for n in range(1, 6)]
    paths = [tuple(f"{a[0].upper()}{d + 1}" for d in range(min(int(a[1]), 4))) for a in labels]
    lambdas = {(): 1.0}
    for path in dict.fromkeys(paths):
        lambdas[path] = lambdas[path[:-1]] * ratio(rng)
    columns = {
        "price": rng.lognormal(0.5, 0.3, (cases, 10)),
        "quality": rng.normal(size=(cases, 10)),
    }
    slopes = {"price": rng.uniform(-1.5, -0.5), "quality": rng.uniform(0.3, 0.7)}
    intercepts = np.append(rng.normal(0, 0.3, 9), 0)
    utility = intercepts + sum(slopes[name] * columns[name] for name in slopes)
    chosen = rng.multinomial(1, compute_tree_probabilities(utility, paths, lambdas)).argmax(axis=1)
    wide = {f"{name}_{a}": x[:, j] for name, x in columns.items() for j, a in enumerate(labels)}
    truth = slopes | {f"lambda[{path[-1]}]": value for path, value in lambdas.items() if path}
    truth |= {f"intercept[{a}]": x for a, x in zip(labels[:-1], intercepts, strict=False)}
    return Case(_CHOICE_SPEC, pd.DataFrame(wide | {"choice": np.take(labels, chosen)}), truth)


def tight_nests(seed):
    """Every nest is tighter than the prior expects."""
    return choices(seed, ratio=lambda rng: rng.uniform(0.65, 0.95))


def sales(seed):
    """Each week's variance is about 100 times a multinomial's."""
    return simulate_deep_market(
        weeks=52, products=24, branches=(2, 4), concentration=2000, seed=seed
    )


def flat_prior(seed):
    """The same sales, to see how much of their error comes from the lambdas' default prior."""
    case = sales(seed)
    return replace(case, spec=case.spec + "prior lambda ~ Beta(1, 1)\n")


def multinomial(seed):
    """The same sales, under a family that ignores their overdispersion."""
    case = sales(seed)
    del case.truth["concentration"]
    return replace(case, spec=case.spec + "family multinomial\n")


def market(seed):
    return simulate_deep_market(seed=seed)


STUDIES = {
    study.__name__: study
    for study in (choices, tight_nests, sales, flat_prior, multinomial, market)
}


def score_intervals(case, seed, chains):
    """One row for each parameter of known truth, and the codes of the fit's warnings."""
    with warnings.catch_warnings(action="ignore", category=choicec.SpecWarning):
        model = choicec.compile(choicec.parse(case.spec), case.frame)
        fit = model.fit(seed=seed, chains=chains, progress=False)
    summary, truth = fit.summary(), pd.Series(case.truth)
    table = summary.loc[truth.index]
    scores = {
        "repeat": seed,
        "kind": truth.index.str.partition("[").get_level_values(0),
        "covered": truth.between(table["lower"], table["upper"]),
        "error": table["estimate"] - truth,
        "z": (table["estimate"] - truth) / table["sd"],
        "r_hat": summary["r_hat"].max(),
    }
    return pd.DataFrame(scores), {diagnostic.code for diagnostic in fit.diagnostics}


def summarize_coverage(scores):
    """Intervals of one fit are correlated, so the Monte Carlo error counts whole repeats."""
    both = pd.concat([scores, scores.assign(kind="all")])
    by_kind = both.groupby("kind", sort=False)
    by_repeat = both.groupby(["kind", "repeat"], sort=False)["covered"].mean().groupby("kind")
    table = {
        "intervals": by_kind.size(),
        "coverage": by_kind["covered"].mean(),
        "monte_carlo_error": by_repeat.sem(),
        "mean_z": by_kind["z"].mean(),
        "sd_z": by_kind["z"].std(),
        "rms_error": by_kind["error"].agg(lambda x: np.sqrt((x**2).mean())).drop("all"),
    }
    return pd.DataFrame(table).loc[both["kind"].unique()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("repeats", type=int, nargs="?", default=1)
    parser.add_argument("--chains", type=int)
    arguments = parser.parse_args()
    fits = [
        score_intervals(STUDIES[arguments.study](n), n, arguments.chains)
        for n in range(arguments.repeats)
    ]
    scores = pd.concat(scores for scores, _ in fits)
    print(summarize_coverage(scores).round(3).to_string())
    print(f"Largest R-hat: {scores['r_hat'].max():.3f}")
    print("Fits that warned:", dict(Counter(code for _, codes in fits for code in codes)))


if __name__ == "__main__":
    main()
