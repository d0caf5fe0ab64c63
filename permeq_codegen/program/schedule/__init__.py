"""How a layer is computed: reduce, mix, broadcast."""

from .plan import plan
from .steps import Link, Mix, Operand, Schedule, input_name, output_name

__all__ = ["Link", "Mix", "Operand", "Schedule", "input_name", "output_name", "plan"]
