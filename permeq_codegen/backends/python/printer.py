"""Steps as Python. A back end adds one `emit_` method for each kind of step."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from ...core import Signature
from ...program.program import note
from ...program.steps import Add, Matmul, Multiply, Step
from .expressions import commented
from .library import Library

_BINDING: dict[type[Step], int] = {Add: 0, Matmul: 1, Multiply: 1}


class Printer:
    """`sets_name` is the variable that holds the index set, or a dict of several."""

    def __init__(
        self, library: Library, signature: Signature, width: int, sets_name: str = "n"
    ) -> None:
        self.library, self.use = library, library.use
        self.signature, self.width, self.sets_name = signature, width, sets_name
        self.reads_sets = False

    def tensor_type(self) -> str:
        raise NotImplementedError

    def sets_type(self) -> str:
        raise NotImplementedError

    def annotation(self, step: Step) -> str:
        """The type of the variable that holds `step`."""
        tensor = self.tensor_type()
        return tensor if step.variable == step.name else f"dict[str, {tensor}]"

    def index_set(self, name: str) -> str:
        self.reads_sets = True
        several = len(self.signature.sets) > 1
        return f'{self.sets_name}["{name}"]' if several else self.sets_name

    def expression(self, step: Step) -> str:
        text: str = getattr(self, f"emit_{type(step).__name__.lower()}")(step)
        return text

    def value(self, step: Step) -> str:
        return step.name or self.expression(step)

    def operand(self, step: Step, binding: int = 2) -> str:
        """A value in brackets, unless it binds this tightly. A method call is 2."""
        loose = not step.name and _BINDING.get(type(step), 2) < binding
        return f"({self.value(step)})" if loose else self.value(step)

    def spread(self, step: Step) -> str:
        """A second operand, which may have axes of size 1 in place of repeats."""
        return self.operand(step, 1)

    def emit_add(self, step: Add) -> str:
        return f"{self.value(step.inputs[0])} + {self.spread(step.inputs[1])}"

    def emit_multiply(self, step: Multiply) -> str:
        return f"{self.operand(step.inputs[0])} * {self.spread(step.inputs[1])}"

    def emit_matmul(self, step: Matmul) -> str:
        return " @ ".join(map(self.operand, step.inputs)) + ".T" * step.transposed

    def statement(self, step: Step) -> list[str]:
        if isinstance(step, Add) and step.in_place:
            code = f"{step.name} += {self.spread(step.inputs[1])}"
        elif (value := self.expression(step)) == step.name:
            return []
        else:
            code = f"{step.name} = {value}"
        return commented(code, text, self.width) if (text := note(step)) else [code]

    def statements(
        self, steps: Iterable[Step], known: Collection[str] = ()
    ) -> Iterator[str]:
        """A dict that is not a `known` variable is made before its first use."""
        known = set(known)
        for step in steps:
            if step.variable != step.name and step.variable not in known:
                # Inferred, that of the parameters would be too narrow.
                kind = f": {self.annotation(step)}" * (step.stage == "prepare")
                yield f"{step.variable}{kind} = {{}}"
            known.add(step.variable)
            yield from self.statement(step)

    def returned(self, results: Sequence[Step]) -> str:
        """The statement that makes and returns `results`: one tensor, or a dict."""
        if results[0].variable == results[0].name:
            return f"return {self.expression(results[0])}"
        keys = (step.name.partition("[")[2][:-1] for step in results)
        items = map("{}: {}".format, keys, map(self.expression, results))
        return f"return {{{', '.join(items)}}}"


def function(
    name: str, parameters: Iterable[str], result: str, body: Iterable[str]
) -> str:
    lines = (f"    {line}" if line else "" for line in body)
    return "\n".join([f"def {name}({', '.join(parameters)}) -> {result}:", *lines, ""])
