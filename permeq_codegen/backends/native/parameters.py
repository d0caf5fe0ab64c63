"""The program's first stage as C++: from the state dict to what the kernels read."""

from collections.abc import Iterator

from ...core import Term
from ...program import steps
from ...program.program import Program
from ...program.steps import Factor, Step
from ..python.tables import merge_steps
from .code import Identifiers, indented, widths, wrapped


class Parameters:
    """Each is a vector in the header's State, filled by the constructor, or by
    `resize` if it depends on the sample's sizes."""

    def __init__(self, program: Program, sizes: dict[str, str]) -> None:
        self.sizes, self.names = sizes, Identifiers()
        self.given = program.of_kind(steps.Parameter)
        self.values = [step for step in program.steps if step.type.rows]
        self.resized = [
            step
            for step in self.values
            if isinstance(step, steps.Growth | steps.Expand) and step.inputs[1:]
        ]

    def shape(self, step: Step) -> list[str]:
        return [*map(str, filter(None, [step.type.rows])), *widths(step)]

    def members(self) -> str:
        shapes = {s: ", ".join(self.shape(s)) for s in (*self.given, *self.values)}
        lines = (f"Floats {self.names[s]} = zeros({shapes[s]});" for s in shapes)
        return "\n".join(part for line in lines for part in wrapped(line))

    def statements(self, resized: bool) -> str:
        chosen = (s for s in self.values if (s in self.resized) == resized)
        lines = (
            line
            for step in chosen
            if not isinstance(step, steps.Parameter)
            for line in getattr(self, f"emit_{type(step).__name__.lower()}")(step)
        )
        return "\n".join(indented(lines, ""))

    def emit_sum(self, step: steps.Sum) -> Iterator[str]:
        def entry(factor: Factor) -> str:
            value, at = factor
            offset = "r" if value.type.rows else ""
            for letter, width in zip(at.channels, widths(value), strict=True):
                offset = f"({offset})" if " " in offset else offset
                offset = f"{offset} * {width} + {letter}" if offset else letter
            return f"{self.names[value]}[{offset}]".replace(" ", "~")

        variables = zip("r" + step.whole.at.channels, self.shape(step), strict=True)
        for depth, (v, count) in enumerate(variables):
            yield f"{'  ' * depth}for (Index {v} = 0; {v} < {count}; {v}++)"
        terms = (" * ".join(map(entry, update.factors)) for update in step.updates)
        assignment = wrapped(f"{entry(step.whole)} = {' +~'.join(terms)};")
        yield from indented(assignment, "  " * len(self.shape(step)))

    def emit_growth(self, step: steps.Growth) -> Iterator[str]:
        name, exponent = self.names[step], self.names[step.inputs[0]]
        size = "n ? double(n) : 1" if self.sizes else "1"
        yield f"const float log_ratio = float(std::log(({size}) / typical_n));"
        yield f"for (std::size_t at = 0; at < {name}.size(); at++)"
        yield f"  {name}[at] = std::exp(log_ratio * {exponent}[at]);"

    def emit_expand(self, step: steps.Expand) -> Iterator[str]:
        name, orbit = self.names[step], self.names[step.inputs[0]]
        row = {Term(step.pair, op).name: at for at, op in enumerate(step.free)}

        def added(source: str, scale: str, pairs: list[tuple[int, int]]) -> list[str]:
            rows = ", ".join(f"{{{a},~{b}}}" for a, b in pairs)
            width = " * ".join(widths(step))
            return wrapped(f"add_rows({name}, {source}, {width}, {scale}, {{{rows}}});")

        yield f"// {orbit} in the diagram basis, by taking away each case of a tie."
        yield f"std::fill({name}.begin(), {name}.end(), 0.0f);"
        places = (row[Term(step.pair, op).name] for op in step.ops)
        yield from added(orbit, "1", list(enumerate(places)))
        for lost, merges in merge_steps(step):
            scale = "-1"
            if lost and step.inputs[1:]:
                at = list(self.sizes).index(lost)
                scale = f"-scale(divisors[{at}],~{self.sizes[lost]})"
            pairs = [(row[op], row[other]) for op in merges for other in merges[op]]
            yield from added(name, scale, pairs)
