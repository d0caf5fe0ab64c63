"""Fused kernels as a C++ struct, written against templates/runtime/native/."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

from ...core.signature import Sets
from ...program.flattening import Flattened
from ...program.flows import Array, Cell, Product, Role
from ...program.fusion import (
    Assign,
    Block,
    Fused,
    Kernel,
    Mix,
    Reduce,
    Sum,
    fuse,
    written,
)
from .groups import group_name, group_struct

_WIDTH = 88
_VARIABLES = "ijkl"


def kernels_source(schedule: Flattened, sets: Sets, backward: bool) -> str:
    """`struct Kernels`, after the groups that it needs."""
    fused = fuse(schedule)
    degrees = sorted({block.degree for block in fused.blocks} - {0})
    groups = [line for degree in degrees for line in [*group_struct(degree), ""]]
    return "\n".join([*groups, *_Printer(schedule, fused).struct(sets, backward)])


class _Printer:
    """It declares the caller's tensors in the order of the call's pointers."""

    def __init__(self, schedule: Flattened, fused: Fused) -> None:
        self.schedule, self.fused = schedule, fused
        self.block_names: dict[Block, str] = {}
        orders = Counter(len(block.sets) for block in fused.blocks)
        for block in fused.blocks:
            name, result = f"kappa{len(block.sets)}", block.results[0].array.name
            shared = orders[len(block.sets)] > 1
            self.block_names[block] = f"{name}_{result}" if shared else name

    def struct(self, sets: Sets, backward: bool) -> list[str]:
        given, fused = self.schedule, self.fused
        sums = [kernel for kernel in fused.forward if isinstance(kernel, Reduce)]
        members = ["Call& call;", *(f"const Set {_set(s)}{{call}};" for s in sets)]
        members += _declared(given.inputs + given.growth)
        matrices = (flow.matrix for flow in given.flows if flow.matrix)
        names = {matrix.weight: matrix.parameter for matrix in matrices}
        for weight in given.weights:
            own = weight.type
            shape = ", ".join(
                [str(own.count), *map(_channels, own.rows + own.channels)]
            )
            members += _wrapped(f"const Weight<{shape}> {names[weight.name]}{{call}};")
        if sums:
            members += [
                "",
                "// A name gives the indices of x, then those that are summed.",
            ]
            members += _declared(
                [a for kernel in sums for a in written(kernel)], "Kept"
            )
        members += [
            "",
            "// A block's weights go by result, by permutation and by operand.",
        ]
        for block in fused.blocks:
            members += [*self.block(block), ""]
        members += _method("sums", self.statements(sums, False)[1:])
        members += ["", "// A name gives the indices of y, then those to repeat along."]
        rest = [kernel for kernel in fused.forward if kernel not in sums]
        members += self.method("forward", rest, given.biases, given.outputs)
        if backward:
            reads = [array.gradient for array in given.outputs]
            writes = [a.gradient for a in given.inputs + given.biases + given.growth]
            members += ["", "// The adjoint: sums and repeats have changed places."]
            members += self.method("backward", fused.backward, reads, writes)
        widths = (_channels(array.channels) for array in given.inputs + given.outputs)
        parameters = ", ".join(f"int~{name}" for name in widths)
        head = _indented(_wrapped(f"template <{parameters}>"), "")
        return [*head, "struct Kernels {", *_indented(members), "};"]

    def block(self, block: Block) -> list[str]:
        sides = [
            "Side<" + ", ".join(_channels(cell.array.channels) for cell in side) + ">"
            for side in (block.operands, block.results)
        ]
        kind = (
            f"Block<{len(block.sets)}, {group_name(block.degree)}, {', '.join(sides)}>"
        )
        name, axes = self.block_names[block], _axes(block.sets)
        lines = _wrapped(f"const {kind} {name}{{call,~{axes},~{{")
        for result, table in zip(block.results, block.weights, strict=True):
            ops = ", ".join(matrix.op for row in table for matrix in row if matrix)
            rows = (
                ", ".join(f"{m.parameter}[{m.row}]" if m else "{}" for m in row)
                for row in table
            )
            entry = "{" + ", ".join(f"{{{row}}}" for row in rows) + "},"
            comment = _comment(f"{result.array.name}: {ops}")
            lines += _indented([*comment, *_wrapped(entry)])
        return [*lines, "}};"]

    def method(
        self,
        name: str,
        kernels: Sequence[Kernel],
        reads: Sequence[Array],
        writes: Sequence[Array],
    ) -> list[str]:
        own = (a for kernel in kernels for a in written(kernel) if a.role is Role.LOCAL)
        lines = _declared([*reads, *writes, *own])
        lines += [f"prepare(call, {a.name});" for a in writes if a.role is Role.GIVEN]
        return _method(name, lines + self.statements(kernels, name == "backward"))

    def statements(self, kernels: Sequence[Kernel], backward: bool) -> list[str]:
        lines = []
        for kernel in kernels:
            lines.append("")
            if isinstance(kernel, Reduce):
                lines += self.reduce(kernel)
            elif isinstance(kernel, Mix):
                lines += self.mix(kernel, backward)
            else:
                lines += self.assign(kernel, backward)
        return lines

    def reduce(self, kernel: Reduce) -> list[str]:
        first = kernel.sums[0]
        sets = (*first.target.sets, first.over)
        shape = f"{_axes(sets)}, {_channels(first.target.channels)}"
        return [
            f"reduce(call, {shape}, [&](Share share) {{",
            *_indented(line for one in kernel.sums for line in self.sum(one)),
            "});",
        ]

    def sum(self, one: Sum) -> list[str]:
        last = len(one.target.sets)
        down = last and one.term.factors[0].index[:1] == (last,)
        call = f"share.sum<{'kDown' if down else 'kAlong'}>"
        head = f"{call}({one.target.name}, {_set(one.over)}, "
        return [
            *_wrapped(head + _lambda(last + 1).replace(" ", "~")),
            *_indented(_wrapped(f"return {_product(one.term)};")),
            "});",
        ]

    def mix(self, kernel: Mix, backward: bool) -> list[str]:
        order, name = len(kernel.block.sets), self.block_names[kernel.block]

        def gather(part: str, terms: Sequence[Product]) -> list[str]:
            body = (f"{part}[{at}] = {_product(t)};" for at, t in enumerate(terms))
            lines = (line for text in body for line in _wrapped(text))
            return [_lambda(order, part), *_indented(lines), "},"]

        lambdas = gather("d_result" if backward else "operand", kernel.reads)
        if backward:
            lambdas += gather("operand", kernel.rereads)
        lambdas.append(_lambda(order, "mixed"))
        for at, assign in enumerate(kernel.writes):
            lambdas += _indented(_assignment(assign, f"mixed[{at}]"))
        head = f"adjoint({name}," if backward else f"{name}.forward("
        return [head, *_indented([*lambdas, "});"])]

    def assign(self, kernel: Assign, backward: bool) -> list[str]:
        array = kernel.target.array
        if array.role is Role.BIAS:
            total = " + ".join(map(_product, kernel.addends))
            head = f"sum_samples(call, {_cell(kernel.target)}, {_lambda(0)}"
            return [*_wrapped(head), *_indented(_wrapped(f"return {total};")), "});"]
        shape = f"<{_channels(array.channels)}, {len(array.sets)}>"
        shape += f"(call, {_axes(array.sets)}"
        wanted = "if (call.input_gradients) " * backward
        head = f"{wanted}each{shape}, {_lambda(len(array.sets)).replace(' ', '~')}"
        return [*_wrapped(head), *_indented(_assignment(kernel)), "});"]


def _set(name: str) -> str:
    return name if name == "n" else f"set_{name}"


def _axes(sets: Sets) -> str:
    return "{" + ",~".join(map(_set, sets)) + "}"


def _channels(width: str) -> str:
    return width[0].upper() + width[1:]


def _declared(arrays: Iterable[Array], local: str = "Local") -> list[str]:
    lines = []
    for array in arrays:
        channels, order = _channels(array.channels), len(array.sets)
        if array.role in (Role.BIAS, Role.GROWTH):
            kind = array.role.name.capitalize()
            text = f"{kind}<{array.rows},~{channels}> {array.name}{{call}}"
        else:
            kind = "Given" if array.role is Role.GIVEN else local
            text = (
                f"{kind}<{channels},~{order}> {array.name}{{call, {_axes(array.sets)}}}"
            )
        lines += _wrapped(f"const {text};")
    return lines


def _method(name: str, body: Sequence[str]) -> list[str]:
    return [f"void {name}() const {{", *_indented(body), "}"]


def _lambda(order: int, parts: str = "") -> str:
    indices = [f"Index {variable}" for variable in "s" + _VARIABLES[:order]]
    return f"[&]({', '.join(indices + [f'Parts {parts}'] * bool(parts))}) {{"


def _cell(cell: Cell) -> str:
    if cell.array.role is Role.BIAS:
        return f"{cell.array.name}[{cell.row}]"
    index = ["s", *(_VARIABLES[v] for v in cell.index)]
    index += [str(cell.row)] * (cell.row is not None)
    return f"{cell.array.name}({',~'.join(index)})"


def _product(term: Product) -> str:
    first, *others = map(_cell, term.factors)
    if term.equal:
        tests = (f"{_VARIABLES[a]}~==~{_VARIABLES[b]}" for a, b in term.equal)
        first = f"when({'~&&~'.join(tests)},~{first})"
    scales = [f"{_set(name)}.scale(s)" for name in term.scales]
    return " *~".join([*scales, first, *others])


def _assignment(assign: Assign, *first: str) -> list[str]:
    terms = [*first, *map(_product, assign.addends)] or ["Constant{0}"]
    return _wrapped(f"{_cell(assign.target)} = {' +~'.join(terms)};")


def _wrapped(text: str, indent: str = "    ") -> list[str]:
    """Lines that fit at any depth used here. A ~ is a space that is not broken."""
    return textwrap.wrap(
        text,
        _WIDTH - 8,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _comment(text: str) -> list[str]:
    return _wrapped(f"// {text}", "// ")


def _indented(lines: Iterable[str], by: str = "  ") -> list[str]:
    return [f"{by}{line}".replace("~", " ") if line else "" for line in lines]
