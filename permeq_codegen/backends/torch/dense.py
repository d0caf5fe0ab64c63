"""Each kind of step as PyTorch on dense tensors."""

from ...program import steps
from ...program.steps import Step
from ..python.arrays import ArrayPrinter, OpPrinter, channel_count
from ..python.splitting import Cast


class Dense(ArrayPrinter):
    module, runtime = "torch", "pytorch"

    def tensor_type(self) -> str:
        return self.use("torch.Tensor")

    # Cells.

    def emit_concat(self, step: steps.Concat) -> str:
        dim = "" if step.type.rows else ", dim=-1"
        return (
            f"{self.use('torch')}.cat([{', '.join(map(self.value, step.inputs))}]{dim})"
        )

    def emit_movechannels(self, step: steps.MoveChannels) -> str:
        x, first = self.operand(step.inputs[0]), -1 - len(step.type.sets)
        if step.to_first:
            return f"{x}.movedim(-1, {first}).contiguous()"
        return f"{x}.movedim({first}, -1)"

    # Parameters.

    def statement(self, step: Step) -> list[str]:
        if isinstance(step, steps.Parameter) and step.optional and step.name == "bias":
            zeros = f"{self._first_input()}.new_zeros({self._bias_shape(step)})"
            return [f"if (bias := self.{step.key}) is None:", f"    bias = {zeros}"]
        return super().statement(step)

    def emit_parameter(self, step: steps.Parameter) -> str:
        if not step.optional:
            return f"self.{step.key}"
        arguments = f"self.{step.key}, {self._bias_shape(step)}, {self._first_input()}"
        return f"{self.use('pytorch.parameters._or_zeros')}({arguments})"

    def _bias_shape(self, step: Step) -> str:
        return f"{step.type.count}, self.{channel_count(step.type.channels[0])}"

    def _first_input(self) -> str:
        name = self.signature.inputs[0].name
        return f'x["{name}"]' if name else "x"

    def emit_factors(self, step: steps.Factors) -> str:
        in_scale = step.inputs[0]
        assert isinstance(in_scale, steps.Parameter)
        return f"self.weight{in_scale.key.removeprefix('in_scale')}"

    def emit_cast(self, step: Cast) -> str:
        bias, like = map(self.operand, step.inputs)
        return f"{bias}.to({like}.dtype)" + ".unbind()" * (step.type.count is not None)

    def emit_rows(self, step: steps.Rows) -> str:
        (source,) = step.inputs
        name = self.operand(source)
        if step.type.rows[1:]:
            whole = step.stop - step.start == source.type.count
            return f"{name}{f'[{step.start}:{step.stop}]' * (not whole)}.flatten(0, 1)"
        if source.type.batched:
            return f"{name}[..., {step.start}:{step.stop}, :].flatten(-2)"
        return f"{name}[{step.start}]"

    def emit_growth(self, step: steps.Growth) -> str:
        x = step.inputs[1]
        batch = f"{self.value(x)}.shape[:{-1 - len(x.type.sets)}]"
        n = self.index_set("n")
        return self.call("entities._growth", step, n, "self.typical_n", batch)

    def indices(self, step: Step) -> str:
        """Each axis's index, in a shape that broadcasts against the step's value."""
        sizes = ", ".join(map(self.size, step.type.sets))
        device = f"{self._first_input()}.device"
        return f"{self.use('pytorch.biases._indices')}([{sizes}], {device})"


class OneOp(OpPrinter, Dense):
    """The steps of an op's function."""
