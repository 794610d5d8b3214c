"""The description of a comparables spec that `choicec explain` prints."""

from dataclasses import dataclass

from choicec.comparables.contracts import MIN_CONTRACTS, ContractDataset, Family
from choicec.comparables.encoding import FOLD_COUNT
from choicec.dsl.diagnostics import format_count, format_list
from choicec.dsl.ir.comparables_rules import Learner
from choicec.dsl.ir.printing import format_expression, quote_text

_ENCODINGS = {
    "category": "a category, encoded by its level's effect on price",
    "number": "a number",
    "date": "a date",
}


@dataclass(frozen=True)
class Description:
    kind: str
    headline: str
    drivers: dict[str, str]
    steps: list[str]
    families: dict[str, str]

    def __str__(self) -> str:
        parts = {
            "Drivers": [f"{name}: {text}" for name, text in self.drivers.items()],
            "Steps": [f"{number}. {step}" for number, step in enumerate(self.steps, 1)],
            "Families": [f"{name}: {text}" for name, text in self.families.items()],
        }
        blocks = ("\n  ".join([title, *lines]) for title, lines in parts.items())
        return "\n\n".join([self.headline, *blocks])


def format_headline(dataset: ContractDataset) -> str:
    contract_count, family_count = (
        sum(len(f.contracts) for f in dataset.families.values()),
        len(dataset.families),
    )
    split = f" in {family_count:,} {'family' if family_count == 1 else 'families'}"
    text = (
        f"Comparables for {format_expression(dataset.rules.block.price)}: "
        f"{format_count(contract_count, 'contract')}"
    )
    return text + ("" if None in dataset.families else split)


def describe_dataset(dataset: ContractDataset) -> Description:
    rules = dataset.rules
    drivers = {
        name: f"{_ENCODINGS[kind]}; "
        + ("corrects the peers' prices" if name in rules.adjusted else "in the distance")
        for name, kind in dataset.driver_kinds.items()
    }
    constraints = [
        f"the same {format_expression(boundary.column)}"
        + (f", for contracts where {format_expression(boundary.where)}" if boundary.where else "")
        for boundary in rules.boundaries
    ]
    constraints += [
        f"at least {match.required_count} of "
        f"{', '.join(map(format_expression, match.columns))} equal"
        for match in rules.matches
    ]
    correction = f", each corrected to the contract's own {format_list(rules.adjusted)}"
    steps = [
        f"Fit boosted trees to log10({format_expression(rules.block.price)}), "
        f"and score them by {FOLD_COUNT}-fold cross-validation.",
        "Weight each driver by its mean absolute SHAP value.",
        "Admit the family's other contracts"
        + (f" with {'; '.join(constraints)}." if constraints else "."),
        f"Keep the nearest {rules.top} by cosine distance; "
        f"ties go to the first {format_expression(rules.block.identifier)}.",
        f"Take the median of their prices{correction if rules.adjusted else ''}.",
    ]
    families = {
        name or "all": _describe_family(family) for name, family in dataset.families.items()
    }
    return Description("comparables", format_headline(dataset), drivers, steps, families)


def format_learner(learner: Learner, family: Family | None = None) -> str:
    """Format `learner` as a spec statement, with a `where` condition for `family` if it is
    given.
    """
    required_fields = {"n_estimators", "learning_rate", "num_leaves", "min_child_samples"}
    values = learner.model_dump(include=required_fields) | learner.model_dump(exclude_defaults=True)
    line = f"learner {{ {', '.join(f'{name}: {value:.12g}' for name, value in values.items())} }}"
    labels = family.labels if family else {}
    if any(not text.isprintable() or {'"', "'"} <= set(text) for text in labels.values()):
        return f"# {line}  # No string can spell this family's name: rename it in the data."
    condition = " and ".join(f"{name} == {quote_text(text)}" for name, text in labels.items())
    return f"{line} where {condition}" if condition else line


def _describe_family(family: Family) -> str:
    size = format_count(len(family.contracts), "contract")
    size += f" and {len(family.held_out):,} held out" if family.held_out else ""
    if family.is_small:
        return f"{size}; fewer than {MIN_CONTRACTS}, so it gets no prices"
    return f"{size}; {format_learner(family.learner)}"
