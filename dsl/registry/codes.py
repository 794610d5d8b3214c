"""The catalogue of diagnostic codes.

After a change, regenerate the manual's page: `choicec explain --codes > docs/codes.md`.
"""

from typing import NamedTuple


class _Entry(NamedTuple):
    """What a code means, and what the user should do about it. Both fields are required."""

    summary: str
    remedy: str


_ERROR_ENTRIES = {
    "syntax": _Entry(
        "The text is not a statement of the language.",
        "A statement ends at the line's end. To go on, end the line with an operator or a comma, "
        "or stay inside brackets. Put a column name with spaces in backticks.",
    ),
    "limit": _Entry(
        "A limit of size or nesting is passed.",
        "The message names the limit. Name parts with `let`, or ask for fewer terms.",
    ),
    "not-supported": _Entry(
        "This model or method cannot be combined with the statement or question.",
        "The hint names a method or statement that works. Otherwise remove the statement.",
    ),
    "cycle": _Entry(
        "A `let`, a `param`, an `extends` or a variable in `causes` depends on itself.",
        "A `let` cannot reuse its source column's name: write `let log_price = log(price)`. In "
        "`causes`, give feedback a time order, as in `last_units -> price -> units`.",
    ),
    "duplicate-statement": _Entry(
        "Two statements set the same thing.",
        "The order of statements carries no meaning, so the later one does not win. Keep one. To "
        "override a statement, put it in a base spec and use `extends`.",
    ),
    "misplaced-statement": _Entry(
        "The statement does not belong in this kind of model.",
        "`nests`, `available`, `outside` and `reference` need `choice` or `sales`. `market_size`, "
        "`total` and `consumers` need `sales`. `classes`, `scale` and `wtp_space` need `choice`. "
        "`forecast`, `decompose` and `promotion` need `sales` or a regression.",
    ),
    "no-model": _Entry(
        "The spec has no formula.",
        "Add `y ~ x`, or `utility ~ price` beside `choice` or `sales`.",
    ),
    "bad-formula": _Entry(
        "A formula holds something that is not a term.",
        "In a formula `*`, `/`, `:` and `^` cross terms. For arithmetic write `I(price / 100)`, "
        "or name it with `let`.",
    ),
    "bad-expression": _Entry(
        "An expression holds something that has no value there.",
        "Params go inside `offset(...)` or in a prior's arguments. `C`, `poly`, `spline`, "
        "`fourier` and `cross` are terms of a formula, and have no single value.",
    ),
    "bad-argument": _Entry(
        "A function, family or distribution is given wrong arguments.",
        "Match the call's signature, which the diagnostic shows. Distributions take PyMC's "
        "argument names, as in `Normal(mu = 0, sigma = 1)`.",
    ),
    "bad-option": _Entry(
        "An option is unknown, or its value is out of range.",
        "Correct the option's name, or give it a value in the range that the diagnostic states.",
    ),
    "bad-prior": _Entry(
        "A prior does not suit its parameter.",
        "A prior must stay inside its parameter's range: positive for `sigma` and `sd(...)`, 0 to "
        "1 for `lambda`. To hold a parameter at one value, use `fix`.",
    ),
    "bad-constraint": _Entry(
        "A `fix` or `tie` cannot hold.",
        "A nest's lambda cannot exceed its parent's, and only sibling nests can be tied. "
        "Correlations cannot be fixed: write `||` for none.",
    ),
    "bad-nest": _Entry(
        "The nests do not form a tree of the alternatives.",
        "List each alternative once, and give each nest a name of its own. For an alternative in "
        "several nests, write `nests overlapping`.",
    ),
    "bad-pooling": _Entry(
        "A `pool` line or group term cannot apply.",
        "Write `pool TERM by GROUP: none`, `partial` or `complete`, once for each term and group. "
        "For drift, write `pool TERM along TIME: random_walk` or `ar1`.",
    ),
    "bad-scenario": _Entry(
        "A `scenario` or `optimize` cannot be carried out as written.",
        "Each action must match some rows, and change a column that the model reads, other than "
        "the outcome, weights or labels. An `optimize` needs one `maximize` line and bounds, such "
        "as `price within 15%`, `price between 1.99 and 3.49` or `remove up to 2`.",
    ),
    "no-equilibrium": _Entry(
        "No Bertrand-Nash prices, or no costs that explain the observed prices, were found.",
        "Demand must fall with price, and be elastic enough for a finite markup. Check "
        "`elasticities`. Add an outside good if volume is fixed, and `instrument` the price if it "
        "follows demand.",
    ),
    "infeasible": _Entry(
        "No prices within the bounds satisfy the constraints.",
        "Loosen one of the rules that the message names, lower its probability, or widen `within` "
        "or `between`. To see how far off it is, `ask` for the same quantity under a scenario.",
    ),
    "expect-failed": _Entry(
        "An `expect` does not hold.",
        "The message gives the values found. Read the fit's warnings and check the data; if the "
        "result is real, change the threshold. Outside `P(...)`, a quantity stands for its "
        "estimate.",
    ),
    "not-comparable": _Entry(
        "The models do not predict the same outcome in the same rows.",
        "Fit every model to the same data and outcome column, with the same `keep`, `weights`, "
        "`holdout` and category volume, and 1,000 `draws` or more. Compare nests under a count "
        "family, not `log_share`.",
    ),
    "bad-instrument": _Entry(
        "An `instrument` is missing, or cannot identify the model.",
        "Give at least one excluded instrument for each endogenous column.",
    ),
    "bad-effect": _Entry(
        "An `effect` does not fit the graph in `causes`.",
        "List both ends in `causes`, with a chain of arrows from one to the other.",
    ),
    "unknown-function": _Entry(
        "There is no function of this name.",
        "The set of functions is closed. Compute anything else in the data.",
    ),
    "unknown-distribution": _Entry(
        "There is no distribution of this name.",
        "Names are PyMC's, with their capitals: `Normal`, `HalfNormal`.",
    ),
    "unknown-family": _Entry(
        "There is no family of this name for this kind of model.",
        "Use a regression family, such as `normal` or `poisson`, with `y ~ x`, and a sales "
        "family, such as `multinomial` or `log_share`, with `sales`. The diagnostic lists them "
        "all.",
    ),
    "unknown-code": _Entry(
        "`allow` names something that is not a warning's code.",
        "Only warnings can be allowed. `choicec explain --codes` lists them.",
    ),
    "unknown-target": _Entry(
        "`drop` names no statement of the base spec.",
        "Name the statement by keyword and target: `drop pool log(price)`.",
    ),
    "unknown-column": _Entry(
        "The data have no column of this name.",
        "Case, spaces and hyphens are ignored when names are matched. In wide data, `price` finds "
        '`price_a`, `price_b`; describe another pattern with `columns "..."`.',
    ),
    "unknown-label": _Entry(
        "There is no alternative, nest or level of this name.",
        'Quote a label that has spaces or signs: `"Citrus Hill"`.',
    ),
    "unknown-parameter": _Entry(
        "The model has no parameter of this name.",
        "Name a term as the formula writes it: the prior for `log(price)` is `prior log(price) ~ "
        "...`. `choicec explain SPEC` lists every parameter.",
    ),
    "missing-parameter": _Entry(
        "A parameter needs a value and has none.",
        "Give a value for each name that `choicec explain SPEC` lists.",
    ),
    "unreadable-file": _Entry(
        "A spec, data file or saved fit cannot be read.",
        "Paths in a spec are relative to the spec. `choicec check --no-data` checks a spec whose "
        "data are elsewhere.",
    ),
    "unwritable-file": _Entry(
        "A result cannot be written.",
        "Name a writable file in a directory that exists, with its format's suffix.",
    ),
    "no-data": _Entry(
        "There are no rows to fit.",
        "Add a `data` statement or pass `--data`, and check `keep` and `holdout`.",
    ),
    "ambiguous-data": _Entry(
        "A column can be read in two ways.",
        'Say which reading is meant: `data "f.csv" { decimal: ",", dates: "day_first" }`.',
    ),
    "wrong-type": _Entry(
        "A column holds text where numbers or dates are needed.",
        "Correct the cells that the message names. Write `C(x)` for a factor and `years(date)` "
        "for a date.",
    ),
    "missing-value": _Entry(
        "A column that the model uses has gaps.",
        "No row is dropped silently. Fill the gaps, or write `keep not missing(x)`.",
    ),
    "not-finite": _Entry(
        "An expression is infinite or undefined in some rows.",
        "The usual cause is the log of zero. Use `keep`, `log1p`, or a count family.",
    ),
    "bad-value": _Entry(
        "A value is outside the range that its use allows.",
        "Correct the rows that the message names, or choose a family that allows them.",
    ),
    "bad-choice": _Entry(
        "A case has no choice, several choices, or an unavailable one.",
        "Each case needs exactly one chosen alternative, and it must be available. Ranks run from "
        "1 with no tie or gap, and the best item must differ from the worst.",
    ),
    "duplicate-row": _Entry(
        "Two rows describe the same alternative, case or period.",
        "Add the missing column to `per`, or sum the rows first.",
    ),
    "varies-within-case": _Entry(
        "A value that describes a whole choice or market varies within one.",
        "`keep`, `holdout` and `weights` act on whole choices or markets. To remove one "
        "alternative, use `available`.",
    ),
    "unseen-level": _Entry(
        "New data hold a level that the fitting data did not.",
        "Only a term pooled with `partial` can predict for a new level.",
    ),
    "unidentified": _Entry(
        "The data cannot tell some parameters apart.",
        "Remove one of the terms named, `fix` it, or pool it with `partial`. A trait of the "
        "chooser goes after the bar: `utility ~ price | income`. In a prediction, it means a row "
        "that the fit cannot estimate, such as an empty cell.",
    ),
    "bad-comparables": _Entry(
        "A `comparables` block is incomplete, or contradicts itself.",
        "Write `comparables price of id { drivers ... }` with distinct price and id columns, and "
        "at least one driver outside `adjust` that varies. A `learner ... where` condition may "
        "name only `split by` columns.",
    ),
    "missing-extra": _Entry(
        "The spec needs an optional part of choicec that is not installed.",
        'In choicec\'s source directory, run `pip install ".[EXTRA]"` with the extra that the '
        "message names: `comparables`, `dask`, `jax` or `serve`.",
    ),
    "cluster-failed": _Entry(
        "A Dask scheduler cannot be reached, or its workers cannot do a fit.",
        "Pass `--scheduler` the address that `dask scheduler` printed, and install the same "
        "version of choicec on it and on every worker. If workers die, use fewer or give them "
        "more memory. `--workers 1` without `--scheduler` fits in this process.",
    ),
    "file-exists": _Entry(
        "An output would replace an input, or a file of another kind.",
        "Choose another output path. `--force` replaces any file but an input.",
    ),
    "bad-outcome": _Entry(
        "The answer has no meaning for this model's outcome.",
        "Put one column on the formula's left, under monotone functions only. For revenue and "
        "profit, name the column of units with `roles { units: column }`.",
    ),
    "bad-cluster": _Entry(
        "The columns of `cluster by` do not divide the cases into clusters.",
        "Name columns that are constant within each choice or market, and that have at least two "
        "levels.",
    ),
    "fit-failed": _Entry(
        "The likelihood cannot be evaluated or maximised.",
        "Look for an `offset`, `fix` or prior that overflows or divides by zero, and rescale its "
        "columns. To find the cause, fit by `laplace` and remove terms; under `split by`, `keep` "
        "only the group that failed.",
    ),
}

_WARNING_ENTRIES = {
    "unlisted-alternative": _Entry(
        "An alternative is in no nest, so it sits under the root.",
        "List it at the top level of `nests` to say that this is meant.",
    ),
    "merged-labels": _Entry(
        "Labels that differ only in letter case were read as one.",
        'Write `letter_case: "exact"` or `"ignore"` in the options of `data`.',
    ),
    "missing-dropped": _Entry(
        "`keep` removed rows because its condition was missing there.",
        "Add `and not missing(x)` to the condition to say that this is meant.",
    ),
    "positive-price": _Entry(
        "The spec says that a higher price raises demand.",
        "A price coefficient is normally negative. Write `-LogNormal(0, 1)`, `Normal(-1, 0.5)` or "
        "`partial(negative)`.",
    ),
    "unused-definition": _Entry(
        "Nothing in the model uses a `let` or `param`.",
        "Often the formula names the raw column by mistake. Use the definition, or remove it. A "
        "`prior` or `fix` on a param does not count as a use.",
    ),
    "open-back-door": _Entry(
        "A common cause of the two ends of `effect` is not in the model.",
        "The coefficient mixes the effect with the common cause's. The hint gives a smallest set "
        "of variables that closes every such path. Add them as terms, or with `pool intercept "
        "by`. If they are not measured, use `instrument`.",
    ),
    "adjusts-mediator": _Entry(
        "The model holds fixed a variable through which the effect runs.",
        "The coefficient then measures only the direct part of the effect. Remove the term for "
        "the total effect, or allow this warning if the direct part is what you want.",
    ),
    "adjusts-collider": _Entry(
        "The model holds fixed a common consequence, which links its causes.",
        "This biases the coefficient, whatever the sample size. Remove the term.",
    ),
    "effect-not-modelled": _Entry(
        "The formula does not estimate the effect that `effect` asks for.",
        "Put the cause on the formula's right, and the outcome on its left.",
    ),
    "between-series": _Entry(
        "A price slope comes mostly from differences between series.",
        "Dear products or stores differ from cheap ones in more than price, so the slope does not "
        "say what a price change would do. Give each series its own level with `pool intercept "
        "by series: none`. The warning fires in a regression when over half of the price "
        "variation that the other terms leave lies between the levels of a column, or of a pair "
        "of columns.",
    ),
    "rescaled-price": _Entry(
        "A rescaled price term reads like an elasticity, and is not one.",
        "With a log outcome, only the coefficient of `log(price)` is an elasticity. Write that: "
        "choicec rescales internally, and reports in the units written.",
    ),
    "prior-scale": _Entry(
        "A written prior is far from the scale of the data.",
        "Priors are in the units written, so one copied from a model of scaled data does not "
        "carry over. The warning fires when a prior allows only effects over 10 times the "
        "outcome's spread, or under a fiftieth of it, or is over 1,000 times as wide.",
    ),
    "prior-sign": _Entry(
        "A written prior has the opposite sign to a strong pattern in the data.",
        "The prior rules out the sign that a least-squares fit finds at over 5 standard errors. "
        "Check for a lost minus, or for a missing common cause.",
    ),
    "few-levels": _Entry(
        "A term is partially pooled over only two or three levels.",
        "So few levels say almost nothing about their spread, and its default prior decides how "
        "much they are pooled. Use `none`, or write a prior for the `sd(...)`.",
    ),
    "collinear": _Entry(
        "Some terms move together so closely that their effects barely separate.",
        "The variance of a coefficient is inflated over 50 times. Predictions stay sound, but a "
        "scenario that moves one term alone does not. Keep one term, or use their ratio.",
    ),
    "never-chosen": _Entry(
        "An alternative is on offer, and is never chosen or sold.",
        "Its intercept has no finite estimate, so the prior decides it. Check the labels, or "
        "remove the alternative with `available`.",
    ),
    "weak-instrument": _Entry(
        "The instruments barely move an endogenous column.",
        "Estimates lean towards least squares. Find stronger instruments.",
    ),
    "r-hat": _Entry(
        "The chains disagree.",
        "Do not use the fit. Raise `tune`, or look for parameters that trade off.",
    ),
    "low-ess": _Entry(
        "There are too few effective draws for steady intervals.",
        "Raise `draws`.",
    ),
    "divergences": _Entry(
        "The sampler could not follow part of the posterior.",
        "Raise `target_accept`, or tighten the priors on spreads and lambdas.",
    ),
    "tree-depth": _Entry(
        "The sampler often stopped at its maximum tree depth.",
        "Mixing is slow. Tighten weak priors, or remove terms that trade off.",
    ),
    "not-converged": _Entry(
        "The optimiser stopped short of a maximum.",
        "Look for terms that barely vary, or use `--method nuts`.",
    ),
    "poor-approximation": _Entry(
        "The posterior is too far from normal for `laplace`.",
        "Use `--method nuts`.",
    ),
    "lambda-at-bound": _Entry(
        "The data do not support a nest, or push its lambda (dissimilarity parameter) towards 0.",
        "Compare with a tree without the nest, or test it with `nests unbounded`.",
    ),
    "lambda-above-bound": _Entry(
        "An unbounded lambda contradicts utility maximisation.",
        "The nest's members are not close substitutes. Try another tree.",
    ),
    "separation": _Entry(
        "Some terms predict the outcome perfectly, so their size is not estimable.",
        "Remove the terms, merge rare levels, or use a method with priors.",
    ),
    "sd-at-zero": _Entry(
        "The estimated sd of a random effect is zero.",
        "Use `complete` pooling, or a method with priors.",
    ),
    "outside-range": _Entry(
        "A scenario takes prices outside the range seen in the data.",
        "The answer extrapolates from the model's functional form. Use a smaller change or a "
        "narrower `within`, or see whether another price term, such as `price` for `log(price)`, "
        "gives the same answer.",
    ),
    "unsolved-draws": _Entry(
        "Some draws have no equilibrium, so the answer rests on the others.",
        "In those draws demand is inelastic or rises with price. Constrain the price's sign with "
        "a prior, or estimate it more precisely.",
    ),
    "implausible-cost": _Entry(
        "A marginal cost implied by the observed price is negative, or above that price.",
        "A negative cost means that estimated demand is too inelastic for the price: `instrument` "
        "the price, check the `owner` role, or give known costs with the `cost` role.",
    ),
    "optimum-at-bound": _Entry(
        "An optimised price lies at its bound.",
        "The bound sets the price, so read it as a direction and not as an optimum. Widen "
        "`within` if the data cover those prices, or add a `subject to` limit on lost units. If "
        "prices rise to any bound, demand is inelastic: check for a missing outside good or an "
        "endogenous price.",
    ),
    "unreliable-comparison": _Entry(
        "Some cases, or a whole variant, could not be scored reliably.",
        "PSIS-LOO may overestimate `elpd` for cases that a refit cannot leave out. Pool their "
        "rare levels with `partial`, or compare on a `holdout`. If a variant was omitted, fit it "
        "alone to see its error.",
    ),
    "small-family": _Entry(
        "A family has too few contracts to learn from, so they get no price.",
        "A family needs 20 contracts. Merge small families with `let`, or `split by` a coarser "
        "column.",
    ),
    "low-r2": _Entry(
        "The drivers explain little of price.",
        "Cross-validated R² is under 0.4, so treat the peers as approximate. Add the columns that "
        "sellers price by to `drivers`, and check that all prices are in one currency and unit.",
    ),
    "high-r2": _Entry(
        "The drivers explain price suspiciously well.",
        "Cross-validated R² is over 0.9, which suggests target leakage. Remove any driver that is "
        "computed from price, such as revenue or discount, and any repeated contracts.",
    ),
    "weak-driver": _Entry(
        "A driver matters no more than a random column.",
        "Remove the column from `drivers`, unless it matters in other families. To require peers "
        "to share it, list it under `boundary`.",
    ),
    "reference-wins": _Entry(
        "A simpler learner predicts price better than the booster.",
        "The weights still come from the booster. A small gap in R² is noise. With a large one, "
        "try a simpler booster, such as `learner { num_leaves: 2 }`, or merge small families.",
    ),
    "too-narrow": _Entry(
        "The intervals are much narrower than cluster-robust errors allow.",
        "The `cluster` statement leaves out a key along which the errors are dependent. Add that "
        "key, or remove the statement.",
    ),
}

ERRORS = {code: entry.summary for code, entry in _ERROR_ENTRIES.items()}
WARNINGS = {code: entry.summary for code, entry in _WARNING_ENTRIES.items()}
ADVICE = {code: entry.remedy for code, entry in (_ERROR_ENTRIES | _WARNING_ENTRIES).items()}
