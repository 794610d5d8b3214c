"""Maps named parameter values onto a design, sampling the effects of unseen levels from their
population distribution.
"""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.design import Design
from choicec.compiler.parameters.processes.protocol import UnseenLevels
from choicec.compiler.parameters.processes.registry import get_process
from choicec.dsl.diagnostics import SpecError, create_error, format_list, suggest_name


class ParameterMapper:
    """Maps draws whose columns are `names` to the parameters of `design`, which may be bound to
    other data.
    """

    def __init__(self, design: Design, names: Sequence[str], seed: int) -> None:
        self._design, self._seed = design, seed
        parameters, column_by_name = (
            design.parameters,
            {name: index for index, name in enumerate(names)},
        )
        self._columns = np.array(
            [column_by_name.get(name, -1) for name in parameters.names], dtype=np.int64
        )
        self._is_new = np.zeros(parameters.size, dtype=bool)
        self._is_new[parameters.reported] = self._columns < 0
        self.missing_names = [
            name
            for block in parameters.blocks
            if block.role != "effect"
            for name in block.names
            if name not in column_by_name
        ]
        self._streams: dict[str, np.random.Generator] = {}
        levels = UnseenLevels(self._is_new, column_by_name, self._sample_noise)
        self._samplers = [
            get_process(grouping).build_unseen_sampler(grouping, levels)
            for grouping in design.predictors.groupings
            if any(self._is_new[effect.block.positions].any() for effect in grouping.effects)
        ]

    def validate_levels(self) -> None:
        if self.missing_names:
            block = self._design.parameters.get_block(
                self._design.parameters.position_of[self.missing_names[0]]
            )
            message = (
                f"the fit has no {format_list(self.missing_names)}: the fitting data lacked that "
                "level"
            )
            hint = "Leave those rows out, or pool the term with `partial` and fit again."
            raise create_error("unseen-level", block.node, message, hint)

    def __call__(self, draws: Floats) -> Floats:
        """Return `draws` as the design's reported parameters.

        Random streams persist between calls, so batching does not affect the result.
        """
        values = draws[:, self._columns]
        if not self._is_new.any():
            return values
        parameters = self._design.parameters
        full = np.zeros((len(draws), parameters.size))
        full[:, parameters.reported] = values
        for sample_unseen in self._samplers:
            sample_unseen(draws, full)
        return full[:, parameters.reported]

    def _sample_noise(self, names: Sequence[str], draw_count: int) -> Floats:
        """Return standard normals as [draw, name].

        Streams are seeded by name, so an unseen level has the same effects in every scenario and
        row order.
        """
        for name in names:
            if name not in self._streams:
                digest = hashlib.sha256(name.encode()).digest()
                self._streams[name] = np.random.default_rng([self._seed, *digest[:8]])
        return (
            np.array([self._streams[name].standard_normal(draw_count) for name in names])
            .reshape(-1, draw_count)
            .T
        )


def build_parameter_vector(
    design: Design, named_values: Mapping[str, float], seed: int | None
) -> Floats:
    """Return one row of reported parameters from `named_values`.

    If `seed` is not None, omitted group effects are sampled.
    """
    parameters, constraints = design.parameters, design.constraints
    names_without_spaces = {name.replace(" ", ""): name for name in parameters.names}
    values: dict[str, float] = {}
    for name, value in named_values.items():
        if (
            canonical_name := name
            if name in parameters.position_of
            else names_without_spaces.get(name.replace(" ", ""))
        ) is None:
            raise create_error(
                "unknown-parameter",
                None,
                f"the model has no parameter `{name}`",
                suggest_name(name, parameters.names[:2000]),
            )
        values[canonical_name] = _validate_parameter_value(design, canonical_name, value)
    for position, value in constraints.fixed.items():
        values.setdefault(parameters.get_name(position), value)
    ties = [
        (parameters.get_name(a), parameters.get_name(b)) for a, b in constraints.tied_to.items()
    ]
    for target, source in [pair[::-1] for pair in ties] + ties:
        if source in values:
            values.setdefault(target, values[source])
    # Only what the likelihood reads is needed: not the sd of effects that are all given.
    unused = [
        b
        for b in parameters.blocks
        if b.role == "share" or (b.role == "param" and b.name not in design.spec.formula_names)
    ]
    for grouping in design.predictors.groupings:
        if seed is None or all(name in values for e in grouping.effects for name in e.block.names):
            unused += filter(
                None, [*(b for e in grouping.effects for b in (e.sd, e.rho)), grouping.correlation]
            )
    for allocation_positions in design.tree.allocation_sets if design.tree else ():
        absent = [
            name for name in map(parameters.get_name, allocation_positions) if name not in values
        ]
        if len(absent) == 1:  # They sum to 1.
            values[absent[0]] = 1 - sum(
                values.get(name, 0.0) for name in map(parameters.get_name, allocation_positions)
            )
    values = {name: np.nan for block in unused for name in block.names} | values
    mapper = ParameterMapper(design, list(values), seed or 0)
    missing = (
        mapper.missing_names
        if seed is not None
        else [n for n in parameters.names if n not in values]
    )
    if missing:
        raise _create_missing_parameter_error(missing)
    for block in (block for block in parameters.blocks if block.role == "cutpoint"):
        if (np.diff([values[name] for name in block.names]) <= 0).any():
            message = "the cutpoints do not increase"
            raise create_error("bad-value", None, message, "Give each a value above the last.")
    try:
        return mapper(np.array([list(values.values())]))
    except np.linalg.LinAlgError:
        raise create_error(
            "bad-value", None, "the correlations contradict each other", "Make them smaller."
        ) from None


def _create_missing_parameter_error(names: list[str]) -> SpecError:
    message = f"no value is given for {format_list(names, 12)}"
    return create_error(
        "missing-parameter", None, message, "`choicec explain` lists every parameter."
    )


def _validate_parameter_value(design: Design, name: str, value: object) -> float:
    block = design.parameters.get_block(design.parameters.position_of[name])
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    number = float(value) if is_number else np.nan  # type: ignore[arg-type]
    expected, is_valid = {
        "lambda": ("positive", number > 0),
        "dispersion": ("positive", number > 0),
        "sd": ("zero or more", number >= 0),
        "cor": ("between -1 and 1", abs(number) <= 1),
    }.get(block.role, ("a finite number", True))
    if block.upper < np.inf:
        expected, is_valid = f"at least 0 and below {block.upper:g}", 0 <= number < block.upper
    if not (is_valid and np.isfinite(number)):
        raise create_error(
            "bad-value", None, f"`{name}` cannot be {value}", f"It must be {expected}."
        )
    return number
