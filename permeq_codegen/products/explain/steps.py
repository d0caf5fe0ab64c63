"""The schedule's own steps, one a line, under the names that the layer gives them."""

from ...backends.python.source import wrap
from ...core import Pattern, letters
from ...core.describe import listed
from ...program.schedule import Link, Mix, Operand, Schedule, input_name, output_name
from ..table.plain import WIDTH, aligned


def reduce_lines(schedule: Schedule) -> list[str]:
    def step(link: Link) -> str:
        source = input_name(link.large)
        if link.kind == "sum":
            return f"= sum of {source} over {_axes(link)}"
        return f"= diagonal of {source} in {_axes(link)}"

    return aligned(
        [
            [_shape(link.small), input_name(link.small), step(link)]
            for link in schedule.reduce
        ]
    )


def mix_lines(schedule: Schedule) -> list[str]:
    """Each stack is spelled out once, above the multiplies."""
    names = {stack: f"stack {i}" for i, stack in enumerate(schedule.stacks, 1)}
    lines = []
    for stack, name in names.items():
        operands = ", ".join(map(_operand, stack))
        lines += wrap(operands, WIDTH - 2, f"{name} = ", " " * (len(name) + 3))
    multiplies = [
        [_shape(mix.target), output_name(mix.target), _product(mix, names)]
        for mix in schedule.mix
    ]
    return [*lines, *[""] * bool(lines), *aligned(multiplies)]


def broadcast_lines(schedule: Schedule) -> list[str]:
    def step(link: Link) -> str:
        how = "repeated along" if link.kind == "sum" else "on the diagonal in"
        return f"+= {output_name(link.small)} {how} {_axes(link)}"

    biases = [Pattern(labels, ()) for labels in schedule.biases]
    rows = [
        [_shape(pattern), output_name(pattern), f"+= bias[{i}]"]
        for i, pattern in enumerate(biases)
    ]
    rows += [
        [_shape(link.large), output_name(link.large), step(link)]
        for link in schedule.broadcast
    ]
    if schedule.symmetrise:
        y = Pattern.whole(tuple(range(schedule.k2)))
        rows.append([_shape(y), "y", " = mean of y over all orders of its axes"])
    return aligned(rows)


def _product(mix: Mix, stack_names: dict[tuple[Operand, ...], str]) -> str:
    if not mix.reads_x:
        return f"+= {stack_names[mix.operands]} @ weight[{mix.start}:{mix.stop}]"
    product, order = f"x @ weight[{mix.start}]", _order(mix.operands[0])
    return f"+= ({product}){order}" if order else f"+= {product}"


def _operand(operand: Operand) -> str:
    return input_name(operand.pattern) + _order(operand)


def _order(operand: Operand) -> str:
    """For example "[ab->ba]", or nothing where the axes stay in order."""
    kept = operand.pattern.kept
    moved = tuple(kept[axis] for axis in operand.pairing)
    return "" if moved == kept else f"[{letters(kept)}->{letters(moved)}]"


def _axes(link: Link) -> str:
    return listed(letters(link.large.kept[axis] for axis in link.axes))


def _shape(pattern: Pattern) -> str:
    return f"[{', '.join(letters(pattern.kept))}]"
