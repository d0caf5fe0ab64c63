"""The errors that bad input raises."""


class PermeqError(ValueError):
    """Bad usage or input. The command line prints the message and exits 2."""


class UnknownOptionError(PermeqError, TypeError):
    """A keyword that names no option: a TypeError too, as for any function."""
