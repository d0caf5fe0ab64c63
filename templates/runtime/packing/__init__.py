"""What packed and sparse layers need at run time."""
