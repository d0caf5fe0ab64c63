"""--tuned: the schedule and its adjoint, in place, for a custom autograd.Function."""
