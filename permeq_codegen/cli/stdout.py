"""Standard output for every subcommand: UTF-8, and written whole or an error."""

import errno
import io
import os
import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import Any, BinaryIO

import click


class Failure(click.ClickException):
    """One line on standard error, and exit status 2."""

    exit_code = 2


def checked_stdout() -> AbstractContextManager[object]:
    """While this is open, a failed write to sys.stdout raises Failure."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.flush()
        # Bytes left in a buffer would fail again, with a traceback, as Python exits.
        sink = _Sink(getattr(sys.stdout.buffer, "raw", sys.stdout.buffer))
    elif sys.stdout is None:
        sink = _Sink(None)
    else:
        return nullcontext()  # a caller in Python is collecting the text
    text = io.TextIOWrapper(sink, "utf-8", "backslashreplace", write_through=True)
    return redirect_stdout(text)


class _Sink(io.BufferedIOBase):
    name = "<stdout>"

    def __init__(self, stream: BinaryIO | None) -> None:
        self.stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest:  # a disk that fills takes only a part, and says so next time
                if self.stream is None:
                    raise OSError(errno.EBADF, os.strerror(errno.EBADF))
                rest = rest[self.stream.write(rest) :]
        except BrokenPipeError:
            pass  # the reader has seen enough; the work goes on to its own status
        except OSError as error:
            raise Failure(
                f"cannot write to standard output: {error.strerror}"
            ) from None
        return len(data)
