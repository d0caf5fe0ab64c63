"""How a layer is computed: reduce, mix, broadcast."""

from ..tree import Link
from .plan import plan
from .steps import Mix, Operand, Schedule, input_name, output_name

__all__ = ["Link", "Mix", "Operand", "Schedule", "input_name", "output_name", "plan"]
