"""The parts of a packed or sparse layer that differ from a dense one's."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Literal

from ....core import Signature, TensorSpec, Term, letters
from ....program.definition import product_op
from ....program.program import Program
from ....program.storage import (
    pooled_once,
    read_once,
    stored_as_cells,
    tensor_space,
    written_once,
)
from ....spec.layer import LayerSpec
from ...python.arrays import repeated
from ...python.library import Library
from ...python.op_functions import docstring, factor_names, product_body
from ...python.parts import assigned
from ...python.tables import literal
from ..parts import LayerParts
from .packing import define_packing, index_sets, space_name
from .printer import Packed


class PackedParts(LayerParts):
    def __init__(self, spec: LayerSpec, library: Library, prefix: str = "") -> None:
        self.sparse = spec.storage == "sparse"
        super().__init__(spec, library, prefix)
        self.folders = ["packed", *self.folders]

    @cached_property
    def program(self) -> Program:
        return stored_as_cells(super().program, self.signature, self.sparse)

    @cached_property
    def printed_schedule(self) -> Program:
        return pooled_once(written_once(super().printed_schedule))

    def printer(self, sets_name: str = "cells") -> Packed:
        return Packed(self.library, self.spec, sets_name)

    def printer_of(self, schedule: Program) -> Packed:
        printer = self.printer()
        printer.collected = read_once(schedule)
        return printer

    def packing_class(self) -> str:
        return "Packing" if self.in_network else define_packing([self])

    def space(self, side: Literal["inputs", "outputs"], tensor: TensorSpec) -> str:
        """The name of a tensor's space, in quotes."""
        return literal(space_name(tensor_space(tensor, side, self.sparse)))

    # The ops, each from its own pattern: an orbit op needs no free ones.

    @property
    def op_parameters(self) -> str:
        return 'x: Tensor, packing: Packing, reduce: str = "sum"'

    def op_function(self, term: Term) -> str:
        op, use = term.op, self.library.use
        lines = docstring(term, self.orbit, self.spec.line_length)
        lines.append(f"cells = {use('packing.cells._Cells')}(packing, Packing)")
        if term.pair.source.factors:
            return self._op(term, lines + self.product_op(term))
        for name, space, variables in (
            ("read", self.space("inputs", term.pair.source), op.input_variables),
            ("write", self.space("outputs", term.pair.target), op.output_variables),
        ):
            arguments = [f"cells.space({space})", *(f'"i{v}"' for v in variables)]
            arguments += ["distinct=True"] * (self.orbit and len(variables) > 1)
            match = use("packing.definition._match")
            lines.append(f"{name} = {match}({', '.join(arguments)})")
        helper, apart = "_transfer", ""
        if self.orbit:
            pairs = [
                (f"i{summed}", f"i{repeat}")
                for summed, repeat in product(op.summation, op.broadcast)
                if term.variable_sets[summed] == term.variable_sets[repeat]
            ]
            helper, apart = "_transfer_distinct", f", {literal(pairs)}"
        transfer = use(f"packing.definition.{helper}")
        lines.append(f"return {transfer}(x, read, write, reduce{apart})")
        return self._op(term, lines)

    def product_op(self, term: Term) -> list[str]:
        factors, names = term.pair.source.factors, factor_names(term)
        printer = Packed(self.library, self.spec, "cells")
        program, axes = product_op(term, names)
        sides = Signature(factors, (term.pair.target,))
        program = stored_as_cells(program, sides, self.sparse)
        spaces = (self.space("inputs", x) for x in factors)
        given = ", ".join(map("({}, {})".format, spaces, names))
        check = self.library.use("formulas.row_products._check_factor_rows")
        body = product_body(program, axes, printer)
        return [f"{check}(cells, [{given}], reduce)", *body]

    @property
    def free_ops(self) -> list[Term]:
        return []

    def bias_arguments(self, y: TensorSpec) -> str:
        """The patterns of an output's biases, and its index sets."""
        patterns = literal([letters(row) for row in self.selection.output_biases[y]])
        if self.signature.is_plain:
            patterns = "self.bias_patterns"
        elif len(patterns) > self.spec.line_length and not self.selection.symmetric:
            helper = self.library.use("common.patterns._patterns")
            patterns = f"{helper}({repeated(y.sets)})"
        return f"{patterns}, {repeated(y.sets)}"

    # The class.

    @property
    def options(self) -> str:
        return f'{super().options}\n    storage = "{self.spec.storage}"'

    @property
    def parameters(self) -> str:
        return f"x: {self.argument}, packing: Packing"

    @property
    def arguments(self) -> str:
        return "x, packing"

    def shape(self, axes: Sequence[str], channels: str, batch: str = "") -> str:
        return f"cells, {channels}"

    def example(self, call: str = "layer(x") -> list[str]:
        """The lines that build a Packing for two samples, and call the layer."""
        names, inputs = index_sets(self.signature), self.signature.inputs
        sizes = dict.fromkeys(names, [3, 2])
        lines = [f"sizes = {literal(sizes if names[1:] else sizes[names[0]])}"]
        arguments = ["sizes"]

        def rows(tensor: TensorSpec) -> int:
            listed = self.sparse and tensor.order > 1
            return 3 if listed else int(3**tensor.order + 2**tensor.order)

        known = {(x.name, x.sets) for x in inputs}
        new = [y for y in self.signature.outputs if (y.name, y.sets) not in known]
        for name, side in ("cells", inputs), ("out_cells", new):
            cells = {
                x.name: f"torch.tensor([[0, 1, 3]{', [1, 2, 4]' * (x.order - 1)}])"
                for x in side
                if self.sparse and x.order > 1
            }
            lines += assigned(name, cells)
            arguments += [f"{name}={name}"] * bool(cells)
        lines += assigned("x", {x.name: f"torch.randn({rows(x)}, 16)" for x in inputs})
        y = self.signature.outputs[0]
        first = f'y["{y.name}"] is ' * bool(y.name)
        return [
            *lines,
            f"packing = Packing({', '.join(arguments)})",
            f"y = {call}, packing)  # {first}[{rows(y)}, 32]",
        ]
