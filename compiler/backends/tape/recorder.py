"""Records a symbolic log density as instructions for the tape interpreter."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.backends.tape.coordinates import Input
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Interpreter, Symbolic
from choicec.compiler.runtime import tape_interpreter
from choicec.compiler.runtime.compilation import compile_c_function
from choicec.compiler.runtime.jit import Kernel, build_kernel_list
from choicec.compiler.runtime.kernel_arguments import (
    pack_arguments,
)
from choicec.compiler.runtime.tape_interpreter import PackedWhitening, ProgramArguments, Tape

_C_CALL = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)


@dataclass(frozen=True, eq=False)
class KernelCall(Symbolic):
    kernel: Kernel


@dataclass(frozen=True)
class Whitening:
    """x[order] = origin + T z, where T is some dense columns plus some single terms."""

    order: Ints
    origin: Floats
    dense: Array
    """[column, row], in single precision: any fixed matrix is a valid change of coordinates."""
    terms: Ints
    """(row, column) of each single term."""
    weights: Floats
    warps: Floats | None = None
    """For each dense column, as the tape kernel reads them."""

    @classmethod
    def from_diagonal(cls, origin: Floats, scales: Floats) -> Whitening:
        order = np.arange(len(origin))
        return cls(
            order,
            origin,
            np.empty((0, len(origin)), np.float32),
            np.column_stack([order, order]),
            scales,
        )

    def add_warps(self, warps: Floats) -> Whitening:
        """Return a copy with `warps`, which holds each coordinate's sharpness and offset: see
        `Coordinates.warps`.
        """
        sharpness, offset = warps[self.order[: len(self.dense)]].T
        origin = self.origin[: len(self.dense)]
        softplus_argument = sharpness * origin + offset
        steepness = np.where(sharpness > 0, sharpness * expit(softplus_argument), 1.0)
        height = np.logaddexp(0, softplus_argument) / steepness - origin
        return replace(self, warps=np.column_stack([sharpness, offset, height, steepness]))

    def pack_arrays(self) -> PackedWhitening:
        return PackedWhitening(
            order=self.order.astype(np.uint32),
            origin=np.array(self.origin),
            dense=np.ascontiguousarray(self.dense),
            warps=np.zeros((len(self.dense), 4)) if self.warps is None else self.warps,
            terms=np.ascontiguousarray(self.terms, np.uint32),
            weights=np.array(self.weights),
        )


class Program:
    """A log density that Python and the sampler can both call, without the interpreter lock."""

    def __init__(self, tape: Tape, kernels: list[Kernel], whitening: Whitening) -> None:
        self._kernels, self._whitening, self.size = kernels, whitening, len(whitening.order)
        self.arguments = ProgramArguments(tape, whitening.pack_arrays())
        self.table = pack_arguments(self.arguments)
        self.address: int = compile_c_function(
            tape_interpreter.evaluate_log_density, tape_interpreter.SAMPLER_CALL
        ).address
        self._call = _C_CALL(self.address)
        self._table_address = self.table.ctypes.data

    def apply_whitening(self, whitening: Whitening) -> Program:
        return Program(self.arguments.tape, self._kernels, whitening)

    def build_subsample(self) -> Program | None:
        """Return an estimate of this program from a fraction of its data; None for small data."""
        kernels = [k.build_subsample() if k.build_subsample else k for k in self._kernels]
        if kernels == self._kernels:
            return None
        instructions = self.arguments.tape.instructions.copy()
        calls = instructions[:, tape_interpreter.CODE] == tape_interpreter.KERNEL
        instructions[calls, tape_interpreter.SECOND :] = np.transpose(build_kernel_list(kernels))
        tape = self.arguments.tape._replace(instructions=instructions)
        return Program(tape, kernels, self._whitening)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        """The value and gradient; the value is -inf where either is not finite."""
        size = self.size
        buffer = np.empty(2 * size + 1)
        buffer[:size] = x
        address = buffer.ctypes.data
        failed = self._call(
            size, address, address + 8 * size, address + 16 * size, self._table_address
        )
        return -np.inf if failed else float(buffer[-1]), buffer[size:-1]

    def compute_value(self, z: Floats) -> float:
        """Return the value without the gradient, or -inf where it is not finite."""
        buffer = np.empty(self.size + 1)
        buffer[:-1] = z
        address = buffer.ctypes.data
        failed = self._call(self.size, address, 0, address + 8 * self.size, self._table_address)
        return -np.inf if failed else float(buffer[-1])

    def unwhiten_points(self, z: Floats) -> Floats:
        """Return the tape's input for each row of `z`."""
        z = np.ascontiguousarray(z, dtype=float)
        assert z.shape[1:] == (self.size,)
        points = np.empty(z.shape)
        expand = _C_CALL(
            compile_c_function(tape_interpreter.expand_point, tape_interpreter.EXPAND_CALL).address
        )
        source, target, row_bytes = z.ctypes.data, points.ctypes.data, 8 * self.size
        for offset in (row * row_bytes for row in range(len(z))):
            expand(self.size, self.size, source + offset, target + offset, self._table_address)
        return points


def record_program(
    value: Symbolic, size: int, resolve_node: Callable[[Symbolic], Symbolic]
) -> Program:
    recorder = _Recorder(size, resolve_node)
    recorder.write_instruction(tape_interpreter.COPY, 1, recorder(value))
    whitening = Whitening.from_diagonal(np.zeros(size), np.ones(size))
    return Program(recorder.build_tape(), recorder.kernels, whitening)


def record_instructions(value: Symbolic | None, input_size: int) -> Tape:
    """Return a tape whose last instruction outputs `value`, or an empty tape for None."""
    recorder = _Recorder(input_size, lambda node: node)
    if value is not None:
        recorder.write_instruction(tape_interpreter.COPY, value.size, recorder(value))
    return recorder.build_tape()


class _Recorder(Interpreter[int]):
    """Emits instructions for each node, and returns the address of the node's first element."""

    def __init__(self, size: int, resolve_node: Callable[[Symbolic], Symbolic]) -> None:
        super().__init__()
        self._resolve_node = resolve_node
        self._next_address, self._next_constant, self._next_term = size, 0, 0
        self.program: list[tuple[int, ...]] = []
        self.constants: list[Floats] = []
        self.terms: list[Ints] = []
        self.weights: list[Floats] = []
        self.kernels: list[Kernel] = []

    def expand_node(self, node: Symbolic) -> Symbolic:
        return self._resolve_node(node)

    def build_tape(self) -> Tape:
        return Tape(
            np.array(self.program, dtype=np.int64).reshape(-1, tape_interpreter.THIRD + 1),
            np.concatenate([[], *self.constants]),
            np.concatenate([np.empty((0, 2)), *self.terms]).astype(np.uint32),
            np.concatenate([[], *self.weights]),
        )

    def write_instruction(
        self, code: int, size: int, first: int, second: int = 0, third: int = 0
    ) -> int:
        self.program.append((code, self._next_address, size, first, second, third))
        self._next_address += size
        return self._next_address - size

    def emit_node(self, node: Symbolic, operands: list[int]) -> int:
        match node:
            case Input(start=start):
                return start
            case symbolic.Constant(values=values):
                self.constants.append(values)
                self._next_constant += node.size
                return ~(self._next_constant - node.size)
            case symbolic.Apply(function="+" | "*" as function) if any(
                operand.size < node.size for operand in node.operands
            ):
                pair = operands if node.operands[0].size == node.size else operands[::-1]
                return self.write_instruction(
                    tape_interpreter.SHIFT if function == "+" else tape_interpreter.SCALE,
                    node.size,
                    *pair,
                )
            case symbolic.Apply(function=function):
                pairs = zip(node.operands, operands, strict=True)
                broadcast_addresses = [
                    self._broadcast_operand(operand, address, node.size)
                    for operand, address in pairs
                ]
                return self.write_instruction(
                    tape_interpreter.FUNCTIONS.index(function), node.size, *broadcast_addresses
                )
            case symbolic.Take(index=index):
                first = operands[0] + int(index[0]) * (1 if operands[0] >= 0 else -1)
                if (np.diff(index) == 1).all():
                    return first
                if (index == index[0]).all() and first >= 0:
                    return self.write_instruction(tape_interpreter.BROADCAST, node.size, first)
                return self._write_linear(
                    node.size, operands[0], np.arange(node.size), index, np.ones(node.size)
                )
            case symbolic.Linear(rows=rows, columns=columns, weights=weights):
                return self._write_linear(node.size, operands[0], rows, columns, weights)
            case symbolic.Total():
                return self.write_instruction(
                    tape_interpreter.SUM, 1, operands[0], node.operands[0].size
                )
        start = self._next_address
        for operand, address in zip(node.operands, operands, strict=True):
            self.write_instruction(tape_interpreter.COPY, operand.size, address)
        if not isinstance(node, KernelCall):
            return start
        self.kernels.append(node.kernel)
        return self.write_instruction(
            tape_interpreter.KERNEL, 1, start, node.kernel.address, node.kernel.table.ctypes.data
        )

    def _broadcast_operand(self, operand: Symbolic, address: int, size: int) -> int:
        if operand.size == size:
            return address
        if isinstance(operand, symbolic.Constant):
            return self(symbolic.broadcast_to_size(operand, size))
        variable = (
            address if address >= 0 else self.write_instruction(tape_interpreter.COPY, 1, address)
        )
        return self.write_instruction(tape_interpreter.BROADCAST, size, variable)

    def _write_linear(
        self, size: int, operand: int, rows: Array, columns: Array, weights: Floats
    ) -> int:
        self.terms.append(np.column_stack([rows, columns]))
        self.weights.append(weights)
        self._next_term += len(weights)
        return self.write_instruction(
            tape_interpreter.LINEAR, size, operand, self._next_term - len(weights), self._next_term
        )
