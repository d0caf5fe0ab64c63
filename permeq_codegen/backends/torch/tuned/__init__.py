"""--tuned: the schedule and its adjoint, in place, for a custom autograd.Function."""

from .passes import Tuned

__all__ = ["Tuned"]
