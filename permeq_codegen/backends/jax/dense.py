"""Each kind of step as JAX on dense arrays."""

from collections.abc import Iterable

from ...program import steps
from ...program.steps import Step
from ..python.arrays import ArrayPrinter, OpPrinter
from ..python.expressions import Axes

JNP = "jax.numpy as jnp"


class JaxAxes(Axes):
    swap = "jnp.swapaxes({}, {})"
    move = "jnp.moveaxis({}, {})"

    def unsqueezed(self, tensor: str, axes: Iterable[int]) -> str:
        new = set(axes)
        own = ("None" if axis in new else ":" for axis in range(min(new), self.order))
        return f"{tensor}[..., {', '.join(own)}, :]"


class Dense(ArrayPrinter):
    module, runtime, axes_type = JNP, "jax", JaxAxes

    def tensor_type(self) -> str:
        return self.use("jax.Array")

    def indices(self, step: Step) -> str:
        return f"[{', '.join(map(self.size, step.type.sets))}]"

    def emit_permute(self, step: steps.Permute) -> str:
        return self.axes(step).permuted(self.value(step.inputs[0]), step.order)

    def emit_concat(self, step: steps.Concat) -> str:
        axis = "" if step.type.rows else ", axis=-1"
        return f"jnp.concatenate([{', '.join(map(self.value, step.inputs))}]{axis})"

    def emit_movechannels(self, step: steps.MoveChannels) -> str:
        first = -1 - len(step.type.sets)
        source, target = (-1, first) if step.to_first else (first, -1)
        return f"jnp.moveaxis({self.value(step.inputs[0])}, {source}, {target})"

    def emit_matmul(self, step: steps.Matmul) -> str:
        return self.call("cells._matmul", step, self.value(step.inputs[1]))

    def emit_parameter(self, step: steps.Parameter) -> str:
        return f'params["{step.key}"]'

    def emit_factors(self, step: steps.Factors) -> str:
        in_scale = step.inputs[0]
        assert isinstance(in_scale, steps.Parameter)
        pair = in_scale.key.removeprefix("in_scale")
        arguments = f'params, "{pair}"' if pair else "params"
        return f"{self.helper('parameters._multiplied_out')}({arguments})"

    def emit_rows(self, step: steps.Rows) -> str:
        (source,) = step.inputs
        name = self.operand(source)
        if source.type.batched:
            rows = f"{name}[..., {step.start}:{step.stop}, :]"
            return f"{self.use('jax')}.lax.collapse({rows}, -2)"
        if step.type.rows[1:]:  # all of a weight: its parts come from a Split
            return f"jnp.concatenate({name})"
        return f"{name}[{step.start}]"

    def emit_growth(self, step: steps.Growth) -> str:
        return self.call("entities._growth", step, self.index_set("n"), "typical_n")


class OneOp(OpPrinter, Dense):
    """The steps of an op's function."""
