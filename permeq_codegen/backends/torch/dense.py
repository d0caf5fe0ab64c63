"""Each kind of step as PyTorch on dense tensors."""

from ...core import letters
from ...program import steps
from ...program.steps import Step
from ..python.expressions import Axes
from ..python.printer import Printer


class Dense(Printer):
    channels_last = True

    def axes(self, step: Step) -> Axes:
        return Axes(len(step.type.sets), self.channels_last)

    def emit_diagonal(self, step: steps.Diagonal) -> str:
        (x,) = step.inputs
        return f"_diagonal({self.value(x)}, {self.axes(x).dims(step.axes)})"

    def emit_embed(self, step: steps.Embed) -> str:
        (x,) = step.inputs
        return f"_to_diagonal({self.value(x)}, {self.axes(step).dims(step.axes)})"

    def emit_reduce(self, step: steps.Reduce) -> str:
        (x,) = step.inputs
        code = self.value(x)
        for axis in step.axes:  # from the left, which leaves the later dims unchanged
            code = f"pool({code}, {self.axes(x).dim(axis)})"
        return code

    def emit_repeat(self, step: steps.Repeat) -> str:
        (x,) = step.inputs
        dims = self.axes(step).dims(step.axes)
        return f"_repeat({self.value(x)}, [{dims}], {self.size()})"

    def size(self) -> str:
        return "n"

    def spread(self, step: Step) -> str:
        if isinstance(step, steps.Repeat) and not step.name:
            return self.axes(step).unsqueezed(self.operand(step.inputs[0]), step.axes)
        return super().spread(step)

    def emit_permute(self, step: steps.Permute) -> str:
        return self.axes(step).permuted(self.operand(step.inputs[0]), step.order)

    def emit_concat(self, step: steps.Concat) -> str:
        return f"torch.cat([{', '.join(map(self.value, step.inputs))}], dim=-1)"

    def emit_matmul(self, step: steps.Matmul) -> str:
        return " @ ".join(map(self.operand, step.inputs))

    def emit_rows(self, step: steps.Rows) -> str:
        return f"w[{step.key}]" if step.type.rows else f"b[{step.start}]"


class OneOp(Dense):
    """The steps of an op's function, which has plain sums and the file's layout."""

    def __init__(self, width: int, channels_last: bool, size: str) -> None:
        super().__init__(width)
        self.channels_last, self._size = channels_last, size

    def size(self) -> str:
        return self._size

    def emit_diagonal(self, step: steps.Diagonal) -> str:
        channel = "z" if self.channels_last else ""
        sides = letters(step.labels), letters(range(len(step.type.sets)))
        equation = "->".join(f"...{side}{channel}" for side in sides)
        return f'torch.einsum("{equation}", {self.value(step.inputs[0])})'

    def emit_reduce(self, step: steps.Reduce) -> str:
        (x,) = step.inputs
        return f"_aggregate({self.value(x)}, [{self.axes(x).dims(step.axes)}], reduce)"
