"""The parameters as a graph of random variables: priors, constraints, lambdas and group effects.

Both the tape and the PyMC model are generated from this graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import (
    Lookup,
    Symbolic,
    apply_function,
    concatenate_vectors,
    create_constant,
    lookup_parameters,
)
from choicec.compiler.parameters.default_priors import FAR_ORIGIN
from choicec.compiler.parameters.effect_scales import list_sd_positions, order_effects
from choicec.compiler.parameters.priors import (
    MAX_AVERAGED_LEVELS,
    DefaultPrior,
    NestScale,
    Prior,
    PriorAssignment,
    build_prior,
)
from choicec.compiler.parameters.processes.registry import get_process
from choicec.compiler.predictors.parameter_vector import ONE, ZERO, ParameterBlock
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup

if TYPE_CHECKING:
    from choicec.compiler.design import Design


@dataclass(frozen=True, eq=False)
class RandomVariable(Symbolic):
    """A random vector whose operands are its prior's arguments.

    The prior's sign is applied separately.
    """

    name: str
    block: ParameterBlock
    prior: Prior
    positions: Ints | None
    """The reported parameters that it equals, up to sign; None when it is an auxiliary."""
    unit: Floats
    centre: Symbolic | None = None
    """For intercepts and their effects: the shift that compensates for a change in the slopes."""
    frame: tuple[Symbolic, Symbolic] | None = None
    """The location and scale that its coordinate is relative to."""
    far_centre: Symbolic | None = None
    """The part of `centre` that its coordinate always follows: see `Default.far_centre`."""

    def standardise(self) -> Standardised:
        return Standardised(self.size, (self,))


class Standardised(Symbolic):
    """The z-score of a normal `RandomVariable`, or of the log of a lognormal one."""


@dataclass(frozen=True)
class Tuning:
    """Reparameterisation settings. They affect efficiency, and not the model."""

    starts: dict[str, Floats] = field(default_factory=dict)
    centring: dict[str, Floats] = field(default_factory=dict)
    """From 0, non-centred, for a member that the data barely inform, to 1, centred."""
    scales: dict[str, Floats] = field(default_factory=dict)
    """The prior sd of those same draws, at the starting values."""
    sharpness: dict[str, Floats] = field(default_factory=dict)
    """For lambda ratios: the reciprocal of the distance below 1 where the transform saturates."""
    widths: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)
    """For the mean of a few levels, (a, b): its variance follows 1 / (1 / (their sd^2 + a) + b)."""
    follow_centres: bool = False
    """Whether effects move with their `centre`. That ties them to every slope, which suits a
    sampler, and not a method that needs the exact Hessian."""
    holds_lambdas: bool = False
    """Whether the search treats lambdas as it does sds, whose joint mode means nothing."""


def assign_variable_names(design: Design) -> dict[ParameterBlock, str]:
    """Return a unique name, valid in PyMC and netCDF, for each parameter block of `design`."""
    used_names = {
        "chain",
        "draw",
        "case",
        "offer",
        *(sanitize_name(likelihood.name) for likelihood in design.likelihoods),
    }
    names = {}
    for block in design.parameters.blocks:
        name = sanitize_name(block.name)
        while name in used_names:
            name += "_"
        used_names.add(name)
        names[block] = name
    return names


def get_level_dimension(variable: str) -> str:
    return f"{variable}_level"


def sanitize_name(name: str) -> str:
    printable_name = "".join(c if c.isprintable() else "_" for c in name.replace("/", "_over_"))
    return printable_name.replace("::", ":").strip(":. ") or "_"


class ParameterGraph:
    def __init__(self, design: Design, integrated: Sequence[RandomEffectGroup] = ()) -> None:
        """The effects of `integrated` groupings are left at their bases."""
        self.design, self.names = design, assign_variable_names(design)
        self.variables: list[RandomVariable] = []
        self.scale_precisions: dict[RandomVariable, Floats] = {}
        """For a pooled dispersion's levels beside other effects, the data's rough precision for
        their logs. They set those effects' spread, so cannot be integrated out with them."""
        self._definitions: list[Symbolic] = []
        self._owner = np.full(design.parameters.size, -1)
        self._offset = np.zeros(design.parameters.size, dtype=np.int64)
        self._factors: dict[ParameterBlock, list[list[Symbolic]]] = {}
        self.centred_sds: dict[ParameterBlock, tuple[Symbolic, Floats]] = {}
        """For an intercept's sd under `Centring`: its draw, and the slopes' column means."""
        constraints = design.constraints
        for positions, value in design.parameters.derived:
            self.define_parameters(positions, value)
        self.define_parameters(
            np.array([*constraints.fixed], np.int64),
            create_constant(np.array([*constraints.fixed.values()])),
        )
        for assignment in design.assignments:
            self._apply_assignment(assignment)
        for allocation_positions in design.tree.allocation_sets if design.tree else ():
            self._define_allocations(allocation_positions)
        for follower, leader in constraints.tied_to.items():
            self._owner[follower], self._offset[follower] = (
                self._owner[leader],
                self._offset[leader],
            )
        for grouping in design.predictors.groupings:
            if grouping in integrated:
                for effect in grouping.effects:
                    self.define_parameters(effect.block.positions, lookup_parameters(effect.base))
            else:
                get_process(grouping).define_effects(self, grouping)

    def resolve_lookup(self, node: Lookup) -> Symbolic:
        owners, offsets = self._owner[node.positions], self._offset[node.positions]
        distinct, owner_index = np.unique(owners, return_inverse=True)
        if len(distinct) == 1:
            return self._definitions[int(distinct[0])][offsets]
        order = np.argsort(owner_index, kind="stable")
        owner_offsets = np.split(offsets[order], np.cumsum(np.bincount(owner_index))[:-1])
        parts = [
            self._definitions[owner][cut]
            for owner, cut in zip(distinct, owner_offsets, strict=True)
        ]
        return concatenate_vectors(parts)[np.argsort(order)]

    def find_child_sds(self, variable: RandomVariable) -> tuple[Symbolic, Ints]:
        """For each member of `variable` that is the mean of only a few levels, return those
        levels' sd and count.
        """
        sds, level_counts = np.full((2, self.design.parameters.size), 0)
        member_positions = (
            np.full(variable.size, ONE) if variable.positions is None else variable.positions
        )
        for grouping in self.design.predictors.groupings:
            for effect in grouping.effects:
                counts = np.bincount(effect.base, minlength=len(sds))[effect.base]
                has_few_levels = (
                    (counts <= MAX_AVERAGED_LEVELS)
                    & (level_counts[effect.base] == 0)
                    & (effect.sign == 0)
                )
                sds[effect.base[has_few_levels]] = effect.sd.positions[
                    effect.column[has_few_levels]
                ]
                level_counts[effect.base[has_few_levels]] = counts[has_few_levels]
        return lookup_parameters(sds[member_positions]), level_counts[member_positions]

    def build_covariance_factor(self, groupings: Sequence[RandomEffectGroup]) -> Symbolic:
        """The Cholesky factor of several groupings' effects together, row by row.

        For a regression, it is of the effects after `build_effect_centring`.
        """
        rows = [self.build_cholesky_rows(grouping) for grouping in groupings]
        size, block_offset, cells = sum(map(len, rows)), 0, list[symbolic.Operand]()
        for block in rows:
            for row in block:
                cells += [np.zeros(block_offset), *row, np.zeros(size - block_offset - len(row))]
            block_offset += len(block)
        effects = [effect for grouping in groupings for effect in order_effects(grouping)]
        centring = self.design.likelihoods[0].build_effect_centring(effects)
        if np.count_nonzero(centring) == size:
            return concatenate_vectors(cells)
        cell_transform = np.kron(centring, np.eye(size)).astype(float)
        targets, sources = np.nonzero(cell_transform)
        return symbolic.multiply_sparse_matrix(
            targets, sources, cell_transform[targets, sources], size**2, concatenate_vectors(cells)
        )

    def get_factor_sds(self, grouping: RandomEffectGroup) -> Symbolic:
        """The sds in the order of `order_effects`. Under `Centring`, the intercept's is centred."""
        effects = order_effects(grouping)
        sds = lookup_parameters(list_sd_positions(effects))
        if centred := self.centred_sds.get(effects[-1].sd):
            return concatenate_vectors([sds[np.arange(sds.size - 1)], centred[0]])
        return sds

    def define_parameters(self, positions: Ints, value: Symbolic) -> None:
        self._owner[positions], self._offset[positions] = (
            len(self._definitions),
            np.arange(len(positions)),
        )
        self._definitions.append(value)

    def _add_variable(
        self,
        block: ParameterBlock,
        variable_prior: Prior,
        unit: Floats,
        positions: Ints | None,
        suffix: str = "",
        centre: Symbolic | None = None,
        frame: tuple[Symbolic, Symbolic] | None = None,
        far_centre: Symbolic | None = None,
    ) -> RandomVariable:
        is_whole = (
            positions is not None
            and len(positions) == len(block.labels)
            and variable_prior.sign > 0
        )
        name = self.names[block] if is_whole else f"{self.names[block]}_{suffix or 'free'}"
        name_count = sum(
            variable.name.startswith(name) for variable in self.variables if variable.block is block
        )
        name += str(name_count + 1) if name_count else ""
        operands = tuple(variable_prior.arguments.values())
        self.variables.append(
            RandomVariable(
                len(unit),
                operands,
                name,
                block,
                variable_prior,
                positions,
                unit,
                centre,
                frame,
                far_centre,
            )
        )
        return self.variables[-1]

    def _apply_assignment(self, assignment: PriorAssignment) -> None:
        block, variable_prior, default = assignment.block, assignment.prior, assignment.default
        positions, unit = assignment.positions, default.unit[assignment.members]
        if block.role == "lambda":
            self._define_lambdas(
                positions,
                self._add_variable(block, variable_prior, unit, None, "ratio")
                * variable_prior.sign,
            )
        elif block.role == "allocation":
            pass  # An alternative's allocations are drawn together.
        elif block.role == "cor":
            self._define_correlations(block, variable_prior.arguments["eta"])
        elif default.centring:
            variable = self._add_variable(block, variable_prior, unit, None, "centred")
            self.centred_sds[block] = variable, default.centring.column_means
        elif default.nest_scale and (block.zero_sum is None or variable_prior.written is None):
            self._define_on_nest_scale(assignment, default.nest_scale)
        elif block.zero_sum is not None:
            self.define_parameters(positions, self._build_zero_sum(assignment, block.zero_sum))
        else:
            centre, far_centre = _select_centres(default, assignment.members)
            variable = self._add_variable(
                block, variable_prior, unit, positions, "", centre, None, far_centre
            )
            self.define_parameters(positions, variable * variable_prior.sign)

    def _define_on_nest_scale(self, assignment: PriorAssignment, scale: NestScale) -> None:
        block, default, sets = assignment.block, assignment.default, assignment.block.zero_sum
        positions = block.positions
        if sets is not None:  # Drawn as differences from an origin, then centred.
            positions = self._allocate_positions(len(sets))
            self.define_parameters(
                positions[scale.origins], create_constant(np.zeros(len(scale.origins)))
            )
        centre = symbolic.broadcast_to_size(default.prior.arguments["mu"], len(positions))
        if sets is not None and len(scale.origins):
            centre = centre - centre[scale.origins[sets]]
        is_free = ~np.isin(assignment.members, scale.origins)
        generation = scale.anchor_depth[assignment.members]
        for generation_members in (
            np.flatnonzero(is_free & (generation == g)) for g in np.unique(generation[is_free])
        ):
            members, variable_prior = (
                assignment.members[generation_members],
                assignment.prior.select_members(generation_members),
            )
            anchor, prior_scale = scale.anchor[members], scale.stretch[members]
            leader = (
                lookup_parameters(np.where(anchor < 0, ZERO, positions[anchor]))
                if (anchor >= 0).any()
                else 0
            )
            origin = centre[members] + leader - centre[anchor] * (anchor >= 0)
            if variable_prior.written is None:
                variable_prior = build_prior(
                    "Normal", mu=origin, sigma=variable_prior.arguments["sigma"] * prior_scale
                )
            if scale.expected:
                origin = scale.expected[members] + leader
            reported, frame = (
                positions[members] if sets is None else None,
                (origin * variable_prior.sign, prior_scale),
            )
            start = origin if default.centre else None
            variable = self._add_variable(
                block, variable_prior, default.unit[members], reported, "", start, frame
            )
            self.define_parameters(positions[members], variable * variable_prior.sign)
        if sets is not None:
            means = _sum_by_set(
                lookup_parameters(positions), sets, int(sets.max()) + 1
            ) / np.bincount(sets)
            self.define_parameters(block.positions, lookup_parameters(positions) - means[sets])

    def _allocate_positions(self, count: int) -> Ints:
        """Return `count` new positions for the graph's intermediate values."""
        self._owner, self._offset = (
            np.pad(table, (0, count)) for table in (self._owner, self._offset)
        )
        return np.arange(len(self._owner) - count, len(self._owner))

    def _define_allocations(self, positions: Ints) -> None:
        """Define the allocations at `positions` by stick-breaking; the last free one takes the
        remainder.

        Those with explicit priors come first. The default is a Dirichlet with every weight 2.
        """
        assigned = {
            int(allocation_position): (a, k)
            for a in self.design.assignments
            for k, allocation_position in enumerate(a.positions)
            if allocation_position in positions
        }
        free = sorted(
            assigned,
            key=lambda allocation_position: assigned[allocation_position][0].prior.written is None,
        )
        remainder: Symbolic = create_constant(
            1
            - sum(
                self.design.constraints.fixed.get(allocation_position, 0.0)
                for allocation_position in positions.tolist()
            )
        )
        for stick_index, position in enumerate(free[:-1]):
            assignment, member = assigned[position]
            variable_prior = assignment.prior.select_members(np.array([member]))
            variable_prior = (
                variable_prior
                if variable_prior.written
                else build_prior("Beta", alpha=2, beta=2.0 * (len(free) - 1 - stick_index))
            )
            allocation = remainder * self._add_variable(
                assignment.block, variable_prior, np.ones(1), None, "share"
            )
            self.define_parameters(np.array([position]), allocation)
            remainder = remainder - allocation
        if free:
            self.define_parameters(np.array(free[-1:]), remainder)

    def _define_lambdas(self, positions: Ints, ratios: Symbolic) -> None:
        """Define the lambdas at `positions` by interpolating between each one's floor and its
        parent's lambda by `ratios`, in order of depth.
        """
        ceiling, floor = self.design.constraints.parent_lambda, self.design.constraints.lower_bound

        def compute_depth(position: int) -> int:
            return 0 if position == ONE else 1 + compute_depth(ceiling[position])

        depths = np.array([compute_depth(position) for position in positions.tolist()])
        for members in (np.flatnonzero(depths == level) for level in np.unique(depths)):
            level_positions = positions[members].tolist()
            low = np.array([floor.get(position, 0.0) for position in level_positions])
            self.define_parameters(
                positions[members],
                low
                + ratios[members]
                * (
                    lookup_parameters(
                        [ceiling[lambda_position] for lambda_position in level_positions]
                    )
                    - low
                ),
            )

    def _build_zero_sum(self, assignment: PriorAssignment, sets: Ints) -> Symbolic:
        """Map n - 1 independent normals to n that sum to zero within each of `sets`, with the
        marginal sd of `assignment`.
        """
        last = len(sets) - 1 - np.unique(sets[::-1], return_index=True)[1]
        free = np.setdiff1d(np.arange(len(sets)), last)
        if not len(free):
            return create_constant(np.zeros(len(sets)))
        sizes = np.bincount(sets).astype(float)
        sd_inflation = np.sqrt(sizes / np.maximum(sizes - 1, 1))[sets[free]]
        variable_prior = assignment.prior.select_members(free)
        inflated_prior = Prior(
            "Normal",
            {"mu": create_constant(0.0), "sigma": variable_prior.arguments["sigma"] * sd_inflation},
            1,
            variable_prior.written,
        )
        raw = self._add_variable(
            assignment.block, inflated_prior, assignment.default.unit[free], None, "raw"
        )
        totals = _sum_by_set(raw, sets[free], len(sizes))
        others = raw - (totals / (np.sqrt(sizes) + sizes))[sets[free]]
        result = concatenate_vectors([others, totals / -np.sqrt(sizes)])[
            np.argsort(np.append(free, last))
        ]
        return result + assignment.prior.arguments["mu"]

    def _define_correlations(self, block: ParameterBlock, eta: Symbolic) -> None:
        """LKJ, as independent partial correlations on a C-vine."""
        size = round((1 + np.sqrt(1 + 8 * len(block.labels))) / 2)
        columns, rows = np.triu_indices(size, 1)
        shape = eta + (size - 2 - columns) / 2
        shares = self._add_variable(
            block, build_prior("Beta", alpha=shape, beta=shape), np.ones(len(rows)), None, "vine"
        )
        factor: list[Symbolic] = []
        remaining: Symbolic = create_constant(np.ones(size))
        for column in range(size - 1):
            partial = 2 * shares[np.flatnonzero(columns == column)] - 1
            below = remaining[np.arange(1, size - column)]
            factor.append(concatenate_vectors([remaining[[0]], below * partial]))
            remaining = below * apply_function(
                "sqrt", apply_function("max", 1 - partial * partial, 1e-24)
            )
        factor.append(remaining)
        self._factors[block] = [
            [factor[k][[row - k]] for k in range(row + 1)] for row in range(size)
        ]
        products = [
            concatenate_vectors(
                [
                    np.zeros((columns < k).sum()),
                    factor[k][columns[columns >= k] - k] * factor[k][rows[columns >= k] - k],
                ]
            )
            for k in range(size - 1)
        ]
        grouping = next(g for g in self.design.predictors.groupings if g.correlation is block)
        # `block` lists pairs in the written order of the effects, and the vine in the factor's.
        pair_positions = np.zeros((size, size), dtype=np.int64)
        pair_positions[columns, rows] = pair_positions[rows, columns] = block.positions
        order = np.searchsorted(
            list_sd_positions(grouping.effects), list_sd_positions(order_effects(grouping))
        )
        pair_positions = pair_positions[np.ix_(order, order)]
        self.define_parameters(pair_positions[columns, rows], sum(products[1:], products[0]))
        sd_block = order_effects(grouping)[-1].sd
        if sd_block in self.centred_sds:
            *slope_rows, intercept_row = self.build_cholesky_rows(grouping)
            cells = concatenate_vectors(intercept_row)
            sd = apply_function("sqrt", symbolic.sum_elements(cells * cells) + 1e-300)
            self.define_parameters(sd_block.positions, sd)
            loadings = [
                symbolic.sum_elements(
                    concatenate_vectors(row) * concatenate_vectors(intercept_row[: len(row)])
                )
                for row in self._factors[block][: len(slope_rows)]
            ]
            self.define_parameters(pair_positions[-1, :-1], concatenate_vectors(loadings) / sd)

    def build_cholesky_rows(self, grouping: RandomEffectGroup) -> list[list[Symbolic]]:
        """The lower triangle of the Cholesky factor, in the order of `order_effects`."""
        sd_vector = self.get_factor_sds(grouping)
        sds = [sd_vector[[index]] for index in range(sd_vector.size)]
        if grouping.correlation is None:
            return [[*[create_constant(0.0)] * row, sd] for row, sd in enumerate(sds)]
        centred = self.centred_sds.get(order_effects(grouping)[-1].sd)
        unit_rows = self._factors[grouping.correlation]
        rows = [[sd * cell for cell in row] for sd, row in zip(sds, unit_rows, strict=True)]
        for mean, slope_row in zip(centred[1] if centred else (), rows, strict=False):
            for index, cell in enumerate(slope_row):
                rows[-1][index] -= cell * mean
        return rows

    def _find_centres(
        self, effect: RandomEffect, bases: Ints
    ) -> tuple[Symbolic | None, Symbolic | None]:
        """For an intercept's effects: the centre and far centre of the intercept above each."""
        block, base = effect.term.block, self.design.parameters.base
        defaults = (a.default for a in self.design.assignments if a.block is block)
        default = next(defaults, None)
        if block is None or default is None or default.centre is None or effect.sign:
            return None, None
        while (base[bases] != ZERO).any():
            bases = np.where(base[bases] == ZERO, bases, base[bases])
        if (bases == ZERO).any():
            return None, None
        bases = bases[:1] if default.centre.size == 1 else bases
        return _select_centres(default, bases - block.start)

    def _is_far_and_independent(self, effect: RandomEffect) -> bool:
        """Whether slopes on a column far from 0 have no `Centring` to offset their deviations."""
        grouping = next(g for g in self.design.predictors.groupings if effect in g.effects)
        return not any(e.sd in self.centred_sds for e in grouping.effects) and any(
            (a.default.unit > FAR_ORIGIN * a.default.uncentred_unit).any()
            for a in self.design.assignments
            if a.block is effect.sd and a.default.uncentred_unit is not None
        )

    def define_effect(
        self,
        effect: RandomEffect,
        members: Ints,
        shift: Symbolic,
        sd: Symbolic,
        origin: Symbolic | None = None,
    ) -> RandomVariable:
        """Define `members` of `effect` as normal with `sd`, around their bases plus `shift`."""
        bases = effect.base[members]
        base: Symbolic = lookup_parameters(bases[:1] if (bases == bases[0]).all() else bases)
        if effect.sign:
            variable_prior = build_prior(
                "LogNormal",
                effect.sign,
                mu=apply_function("log", base * effect.sign) + shift,
                sigma=sd,
            )
        else:
            variable_prior = build_prior("Normal", mu=base + shift, sigma=sd)
        positions = effect.block.positions[members]
        centre, far_centre = self._find_centres(effect, bases)
        if not (effect.term.is_intercept or effect.sign) and self._is_far_and_independent(effect):
            # The intercepts follow the common slope, so the levels' slopes must move with it too.
            centre = far_centre = base
        frame = None if origin is None else (origin, create_constant(1.0))
        variable = self._add_variable(
            effect.block,
            variable_prior,
            np.ones(len(members)),
            positions,
            "",
            centre,
            frame,
            far_centre,
        )
        self.define_parameters(positions, variable * variable_prior.sign)
        if self._is_scale_effect(effect):
            weights = self.design.scope.weights
            level = effect.pieces[0].get_indexes(len(weights)) - effect.block.start
            # A row is worth 2 for log sigma and 1/2 for log alpha, less what other effects absorb.
            self.scale_precisions[variable] = np.bincount(level[level >= 0], weights[level >= 0])
        return variable

    def _is_scale_effect(self, effect: RandomEffect) -> bool:
        block, groupings = effect.term.block, self.design.predictors.groupings
        has_others = any(e.term is not effect.term for g in groupings for e in g.effects)
        return block is not None and block.role == "dispersion" and has_others


def _select_centres(
    default: DefaultPrior, members: Ints
) -> tuple[Symbolic | None, Symbolic | None]:
    centre, far_centre = (x[members] if x else None for x in (default.centre, default.far_centre))
    return centre, far_centre


def _sum_by_set(values: Symbolic, sets: Ints, set_count: int) -> Symbolic:
    return symbolic.multiply_sparse_matrix(
        sets, np.arange(len(sets)), np.ones(len(sets)), set_count, values
    )
