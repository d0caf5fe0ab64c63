"""The reductions of one file: their definitions, their kernels, and calls of them."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from ...core import expression as ex
from ...core.listing import Names
from ...program.reduction import Operand, Reduction, loop_order
from ..python.library import Library, runtime_names
from ..python.tables import Code, literal
from ..updates import spelled_map
from .definition import Definition
from .variants import JaxDefinition, SparseDefinition


class KernelPrinter(Protocol):
    """Prints a step for one target, such as C++."""

    def __call__(self, step: Reduction, name: str, steps: "Steps") -> str:
        """An expression for the step's `_FormulaKernels`, or "" if it has none.

        Other text goes in `steps.kernels`. `name` is the step's.
        """
        ...


class Steps:
    """Where `storage` is not dense, a step is packed unless it `is_sparse`."""

    def __init__(
        self,
        library: Library,
        storage: str,
        targets: Sequence[KernelPrinter] = (),
        jax: bool = False,
    ) -> None:
        self.library, self.storage = library, storage
        self.targets, self.jax = targets, jax
        self.names = Names(runtime_names())
        self.definitions: list[str] = []
        self.kernels: list[str] = []  # stands after the run-time code

    def is_dense(self, step: Reduction) -> bool:
        """Rows without variables are a dense batch."""
        return self.storage == "dense" or not step.variables

    def masks(self, step: Reduction) -> str:
        """The variables whose masks, or packed sizes, follow the step's arguments."""
        others = "".join(v for v in step.variables if v not in step.masks)
        takes_all = self.targets or not self.is_dense(step)
        return step.masks + others * bool(takes_all)

    def define(self, step: Reduction, name: str, exact: bool = False) -> str:
        """The name of the object that runs the step."""
        ours = self.names.fresh(f"_{name}")
        runner = self.runner(step, ours, exact)
        self.kernels.append(f"{ours} = {runner}")
        return ours

    def runner(self, step: Reduction, name: str, exact: bool) -> str:
        """An expression for that object. Its definition and kernels take on `name`."""
        kind = SparseDefinition if step.is_sparse else Definition
        printer = (JaxDefinition if self.jax else kind)(step, self.library, exact)
        function = self.names.fresh(f"_define{name}")
        ignored = self.is_dense(step) and self.masks(step) != step.masks
        self.definitions.append(printer.source(function, ignored))
        plain = self._plain(step, function, printer.largest)
        made = (make(step, name[1:], self) for make in self.targets)
        if not (kernels := ", ".join(filter(None, made))):
            return plain
        return f"{self.library.use('formulas.kernels._Fused')}({plain}, {kernels})"

    def _plain(self, step: Reduction, function: str, largest: str) -> str:
        tensors, sets = (*step.arguments, step.result), dict(step.sets)
        axes: list[object] = [x.variables for x in tensors]
        options: dict[str, object] = {"largest": largest}
        if step.is_sparse:
            kind = "formulas.sparse._SparseFormula"
            axes = [(x.variables, x.cells) for x in tensors]
            options = {"sets": {v: sets[v] for v in step.variables}}
            options["loops"] = loop_order(step)
            options["stored"] = [(x.variables, x.cells) for x in step.stored]
        elif self.is_dense(step):
            kind = f"{'jax.formulas' if self.jax else 'formulas.function'}._Formula"
            axes[-1:-1] = self.masks(step)
        else:
            kind = "formulas.packed._PackedFormula"
            options |= {"sets": {v: sets[v] for v in self.masks(step)}}
            options["masks"] = step.masks
        given = (f"{key}={literal(value)}" for key, value in options.items() if value)
        arguments = ", ".join([function, *map(literal, axes), *given])
        return f"{self.library.use(kind)}({arguments})"

    def layout_names(self, step: Reduction) -> list[str]:
        """Of what follows the arguments of a step on rows."""
        sets: Sequence[str] = step.sets_of(self.masks(step))
        listed = []
        if step.is_sparse:
            sets = list(dict.fromkeys(step.sets_of(step.variables)))
            listed = [x.cells for x in (*step.operands, step.result, *step.stored)]
        return [*(f"[{name}]" for name in sets), *dict.fromkeys(filter(None, listed))]


def map_key(source: Operand, target: Operand, sets: Mapping[str, str]) -> str:
    """That of the map from each cell of `source` to the target's at its indices."""
    names = tuple(sets[v] for v in source.variables)
    axes = [source.variables.index(v) for v in target.variables]
    return spelled_map(source.cells, names, target.cells, axes)


def space_of(operand: Operand, sets: Mapping[str, str]) -> str:
    """The name by which a Packing knows the operand's rows."""
    return operand.cells or f"[{','.join(sets[v] for v in operand.variables)}]"


def channel_checks(step: Reduction, function: str) -> list[str]:
    """A call that checks what meets in each @, and last one for the result."""

    def call(*parts: ex.Expr) -> str:
        met = [x for part in parts for x in ex.meeting(part)]
        names = (step.operand_of[x].name for x in met if x.is_Symbol)
        least = "" if all(x.is_Symbol for x in met) else ", least=heads"
        return f"{function}(heads, {literal({x: Code(x) for x in names})}{least})"

    dots = (x for part in step.parts for x in ex.nodes(part) if isinstance(x, ex.Dot))
    return [*(call(*dot.args) for dot in dict.fromkeys(dots)), call(*step.parts)]
