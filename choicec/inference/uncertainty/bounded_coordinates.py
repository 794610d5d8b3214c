"""Lets coefficients with a bound be stretched on their own scale, and reflected at the bound.

Their coordinates are logs or logits. Stretching those would multiply the coefficient itself.
"""

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.backends.tape.coordinates import PointEvaluator
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.inference.uncertainty.directions import Directions

_GRID = 1e-4 * np.sinh(np.linspace(-13, 13, 521))
"""Offsets of a coordinate from the mode: dense near 0, and reaching 22."""


class BoundedCoordinates:
    def __init__(self, density: LogPosterior, directions: Directions) -> None:
        self._directions, coordinates = directions, density.coordinates
        self._tables: dict[int, Floats] = {}
        """By coordinate: its coefficient's change along `_GRID`, with slope 1 at the mode."""
        for variable in directions.variables:
            index = coordinates.index[variable]
            is_coefficient = variable.block.role in ("coefficient", "intercept", "param")
            if is_coefficient and not coordinates.is_linear[index].all():
                points = np.tile(directions.centre, (len(_GRID), 1))
                points[:, index] += _GRID[:, None]
                values, middle = (
                    np.array(PointEvaluator(coordinates, points)(variable)),
                    len(_GRID) // 2,
                )
                slopes = np.gradient(values, _GRID, axis=0)[middle]
                for coordinate, table in zip(
                    index, ((values - values[middle]) / slopes).T, strict=True
                ):
                    if np.isfinite(table).all():
                        self._tables[int(coordinate)] = table

    def linearize(self, points: Floats) -> None:
        """Make each bounded coordinate of `points` linear in its coefficient, in place."""
        for coordinate, table in self._tables.items():
            offsets = points[:, coordinate] - self._directions.centre[coordinate]
            points[:, coordinate] = np.interp(offsets, _GRID, table)

    def restore(self, linear: Floats, covariance: Floats) -> Floats:
        """Undo `linearize` in place, and return the moves along the basis that reflection took.

        The other coordinates follow a reflected one by their regression on it under `covariance`.
        """
        basis = self._directions.basis
        moves = np.zeros((len(linear), len(basis)))
        for coordinate, table in self._tables.items():
            direction = covariance @ basis[:, coordinate]
            direction /= direction @ basis[:, coordinate]
            correction = _reflect(linear[:, coordinate], table) - linear[:, coordinate]
            moves += np.outer(correction, direction)
            linear[correction != 0] += np.outer(correction[correction != 0], direction @ basis)
        for coordinate, table in self._tables.items():
            offsets = np.interp(_reflect(linear[:, coordinate], table), table, _GRID)
            linear[:, coordinate] = self._directions.centre[coordinate] + offsets
        return moves


def _reflect(values: Floats, table: Floats) -> Floats:
    """Return `values` reflected at the ends of `table`, and clipped if that is not enough."""
    values = np.where(values < table[0], 2 * table[0] - values, values)
    values = np.where(values > table[-1], 2 * table[-1] - values, values)
    return np.asarray(np.maximum(values, table[0]))
