"""Simulation-based calibration: `python -m benchmarks.accuracy.calibration STUDY REPEATS`.

Each repeat draws the truth from the spec's priors, and the data from that, in plain NumPy. If the
compiler and the sampler are right, the truth's rank among the posterior draws is uniform.
"""

import argparse
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy import stats

import choicec
from benchmarks.support.datasets import Case, compute_tree_probabilities
from benchmarks.support.timing import print_row

_THINNING = 10
_BINS = 10


def _simulate_correlated_effects(rng, names, means, group, level_count):
    """Two coefficients for each level. Each sd is HalfNormal(0.5), under LKJ(2)."""
    sds, correlation = np.abs(rng.normal(0, 0.5, 2)), 2 * rng.beta(2, 2) - 1
    covariance = np.outer(sds, sds) * np.where(np.eye(2), 1, correlation)
    levels = rng.multivariate_normal(means, covariance, level_count)
    truth = {f"cor({','.join(names)}|{group})": correlation}
    for name, mean, sd, level_value in zip(names, means, sds, levels[0], strict=True):
        truth |= {name: mean, f"sd({name}|{group})": sd, f"{name}[0]": level_value}
    priors = [f"prior sd({name} | {group}) ~ HalfNormal(0.5)" for name in names]
    return levels, truth, "\n".join([*priors, f"prior cor({group}) ~ LKJ(2)"])


def _simulate_hierarchy(rng, term, mean, outer, inner):
    """Coefficients for 9 inner levels, i0 to i8, in 3 outer ones. Each sd is HalfNormal(0.3)."""
    sds = np.abs(rng.normal(0, 0.3, 2))
    upper = rng.normal(mean, sds[0], 3)
    lower = rng.normal(np.repeat(upper, 3), sds[1])
    truth = {term: mean, f"{term}[o0]": upper[0], f"{term}[i0]": lower[0]}
    truth |= {f"sd({term}|{group})": sd for group, sd in zip((outer, inner), sds, strict=True)}
    lines = [f"prior sd({term} | {group}) ~ HalfNormal(0.3)" for group in (outer, inner)]
    return lower, truth, "\n".join([f"pool {term} by {outer} > {inner}: partial", *lines])


def _sample_lambdas(rng, paths):
    """Each ratio is Beta(4, 1), which puts many near their bound."""
    lambdas = {(): 1.0}
    for path in sorted(
        {leaf_path[: depth + 1] for leaf_path in paths for depth in range(len(leaf_path))}
    ):
        lambdas[path] = lambdas[path[:-1]] * rng.beta(4, 1)
    return lambdas


def _simulate_wide_choices(rng, columns, shares, labels):
    chosen = np.take(labels, rng.multinomial(1, shares).argmax(axis=1))
    table = {f"{name}_{a}": x[:, j] for name, x in columns.items() for j, a in enumerate(labels)}
    return pd.DataFrame(table | {"choice": chosen})


def regression(rng):
    """120 rows in 12 shops, whose correlated effects are integrated out and drawn afterwards."""
    shop, x = np.arange(120) % 12, rng.normal(size=120)
    levels, truth, priors = _simulate_correlated_effects(
        rng, ["intercept", "x"], rng.normal(size=2), "shop", 12
    )
    truth["sigma"] = rng.gamma(4, 1 / 4)
    y = rng.normal(levels[shop, 0] + levels[shop, 1] * x, truth["sigma"])
    spec = f"""y ~ x + (1 + x | shop)
prior intercept ~ Normal(0, 1)
prior x ~ Normal(0, 1)
prior sigma ~ Gamma(4, 4)
{priors}"""
    return Case(spec, pd.DataFrame({"y": y, "x": x, "shop": shop}), truth)


def counts(rng):
    """A negative binomial on 270 rows, with slopes pooled in two levels."""
    shop, x = np.arange(270) % 9, rng.normal(size=270)
    slopes, truth, pooling = _simulate_hierarchy(rng, "x", rng.normal(0, 0.5), "region", "shop")
    truth |= {"intercept": rng.normal(2, 0.5), "alpha": rng.lognormal(1.5, 0.5)}
    mean = np.exp(truth["intercept"] + slopes[shop] * x)
    frame = pd.DataFrame(
        {"y": rng.poisson(rng.gamma(truth["alpha"], mean / truth["alpha"])), "x": x}
    )
    frame["region"], frame["shop"] = [f"o{n // 3}" for n in shop], [f"i{n}" for n in shop]
    spec = f"""y ~ x
family negative_binomial
prior intercept ~ Normal(2, 0.5)
prior x ~ Normal(0, 0.5)
prior alpha ~ LogNormal(1.5, 0.5)
{pooling}"""
    return Case(spec, frame, truth)


def crossed(rng):
    """A Poisson model of 5,000 rows, with crossed effects of 60 shops and 60 weeks."""
    groups = {name: rng.permutation(5000) % 60 for name in ("shop", "week")}
    x, truth = rng.normal(size=5000), {"intercept": rng.normal(1, 0.3), "x": rng.normal(0, 0.3)}
    log_mean = truth["intercept"] + truth["x"] * x
    for name, codes in groups.items():
        truth[f"sd(intercept|{name})"] = sd = rng.gamma(8, 1 / 20)
        log_mean += rng.normal(0, sd, 60)[codes]
    spec = """y ~ x + (1 | shop) + (1 | week)
family poisson
prior intercept ~ Normal(1, 0.3)
prior x ~ Normal(0, 0.3)
prior sd(intercept | shop) ~ Gamma(8, 20)
prior sd(intercept | week) ~ Gamma(8, 20)"""
    return Case(spec, pd.DataFrame({"y": rng.poisson(np.exp(log_mean)), "x": x, **groups}), truth)


def nested(rng, case_count=600):
    """Choices among 6 alternatives, under three levels of nests."""
    labels, paths = list("abcdef"), [("A", "B", "C")] * 2 + [("A", "B"), ("A",), ("D",), ("D",)]
    lambdas, columns = _sample_lambdas(rng, paths), {"price": rng.normal(size=(case_count, 6))}
    slope, intercepts = rng.normal(-1, 0.3), np.append(rng.normal(0, 0.5, 5), 0)
    shares = compute_tree_probabilities(intercepts + slope * columns["price"], paths, lambdas)
    truth = {f"lambda[{path[-1]}]": value for path, value in lambdas.items() if path}
    truth |= {f"intercept[{a}]": x for a, x in zip(labels[:-1], intercepts, strict=False)}
    spec = """choice choice among a, b, c, d, e, f
utility ~ price
nests { A { B { C { a, b }, c }, d }, D { e, f } }
prior price ~ Normal(-1, 0.3)
prior intercept ~ Normal(0, 0.5)
prior lambda ~ Beta(4, 1)"""
    return Case(
        spec, _simulate_wide_choices(rng, columns, shares, labels), truth | {"price": slope}
    )


def large(rng):
    """The same with 5,000 choices, for which the pilot selects Metropolis in some repeats."""
    return nested(rng, 5000)


def sales(rng):
    """30 weeks of 18 products in two levels of nests, partly available, with pooled prices."""
    brand = np.arange(18) // 2
    paths = [(f"o{n // 3}", f"i{n}") for n in brand]
    lambdas, price = _sample_lambdas(rng, paths), rng.normal(0, 0.2, (30, 18))
    slopes, truth, pooling = _simulate_hierarchy(
        rng, "price", rng.normal(-1.5, 0.3), "segment", "brand"
    )
    acv, intercepts = rng.uniform(0.5, 1, price.shape), np.append(0, rng.normal(0, 0.3, 17))
    utility = intercepts + slopes[brand] * price + np.log(acv) * [lambdas[path] for path in paths]
    truth |= {"concentration": rng.lognormal(7, 0.5), "intercept[1]": intercepts[1]}
    truth |= {f"lambda[{'/'.join(path)}]": value for path, value in lambdas.items() if path}
    alphas = truth["concentration"] * compute_tree_probabilities(utility, paths, lambdas)
    units = [rng.multinomial(5000, rng.dirichlet(alpha)) for alpha in alphas]
    week, sku = np.indices(price.shape).reshape(2, -1)
    frame = pd.DataFrame(np.array(paths)[sku], columns=["segment", "brand"])
    frame = frame.assign(week=week, sku=sku, units=np.ravel(units))
    spec = f"""sales units of sku per week
family dirichlet_multinomial
available acv
utility ~ price
nests by segment > brand
prior price ~ Normal(-1.5, 0.3)
prior intercept ~ Normal(0, 0.3)
prior lambda ~ Beta(4, 1)
prior concentration ~ LogNormal(7, 0.5)
{pooling}"""
    return Case(spec, frame.assign(price=price.ravel(), acv=acv.ravel()), truth)


def mixed(rng):
    """60 people with two correlated tastes, and 8 choices each among 3 alternatives."""
    person, names = np.arange(480) // 8, ["price", "time"]
    tastes, truth, priors = _simulate_correlated_effects(
        rng, names, rng.normal(-1, 0.5, 2), "person", 60
    )
    x = rng.normal(size=(2, 480, 3))
    shares = compute_tree_probabilities(np.einsum("kca,ck->ca", x, tastes[person]), [()] * 3, {})
    frame = _simulate_wide_choices(rng, dict(zip(names, x, strict=True)), shares, list("abc"))
    spec = f"""choice choice among a, b, c
utility ~ price + time | 0
pool price, time by person: partial(correlated)
prior price ~ Normal(-1, 0.5)
prior time ~ Normal(-1, 0.5)
{priors}"""
    return Case(spec, frame.assign(person=person), truth)


STUDIES = {
    study.__name__: study for study in (regression, counts, crossed, nested, large, sales, mixed)
}


def compute_ranks(case, seed, method, target_accept=None):
    """Each parameter's rank among 99 draws, whether its interval holds it, and its error."""
    with warnings.catch_warnings(action="ignore", category=choicec.SpecWarning):
        model = choicec.compile(choicec.parse(f"{case.spec}\ncluster none"), case.frame)
        fit = model.fit(method, seed=seed, chains=1, target_accept=target_accept, progress=False)
    truth = pd.Series(case.truth)
    draws, table = fit.draws()[truth.index], fit.summary().loc[truth.index]
    # Neighbouring NUTS draws are correlated, and each Laplace draw is mirrored 500 places on.
    thinned_draws = draws[_THINNING::_THINNING] if method == "nuts" else draws[:99]
    scores = {
        "repeat": seed,
        "sampler": fit.sampler or method,
        "rank": (thinned_draws < truth).sum(),
        "covered": truth.between(table["lower"], table["upper"]),
        "truth": truth,
        "error": table["estimate"] - truth,
    }
    return pd.DataFrame(scores), [diagnostic.code for diagnostic in fit.diagnostics]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("repeats", type=int)
    parser.add_argument("--method", default="nuts", choices=["nuts", "laplace"])
    parser.add_argument("--target-accept", type=float, help="selects NUTS in every repeat")
    arguments = parser.parse_args()
    cases = (
        STUDIES[arguments.study](np.random.default_rng([n, 1])) for n in range(arguments.repeats)
    )
    fits = [
        compute_ranks(case, seed, arguments.method, arguments.target_accept)
        for seed, case in enumerate(cases)
    ]
    scores = pd.concat(scores for scores, _ in fits)
    print_row("Study", "Parameters", "Smallest p", "Adjusted", "Coverage", "Learned", "Warnings")
    # The sampler depends only on the data, so ranks are uniform among each sampler's repeats.
    for sampler, sampler_scores in scores.groupby("sampler"):
        repeats = sampler_scores["repeat"].unique()
        codes = Counter(code for repeat in repeats for code in set(fits[repeat][1]))
        print_scores(f"{arguments.study}, {len(repeats)} by {sampler}", sampler_scores, codes)


def print_scores(title, scores, codes):
    by_name, by_repeat = scores.groupby(level=0), scores.groupby("repeat")["covered"].mean()
    bins = by_name["rank"].apply(lambda ranks: np.bincount(ranks * _BINS // 100, minlength=_BINS))
    p = bins.map(lambda histogram: stats.chisquare(histogram).pvalue)
    learned = (1 - by_name["error"].var() / by_name["truth"].var()).median()
    print_row(
        title,
        len(p),
        f"{p.min():.3f}, `{p.idxmin()}` {bins[p.idxmin()]}",
        f"{min(p.min() * len(p), 1):.2f}",
        f"{by_repeat.mean():.1%} ± {100 * by_repeat.sem():.1f}",
        f"{learned:.0%}",
        dict(codes),
    )


if __name__ == "__main__":
    main()
