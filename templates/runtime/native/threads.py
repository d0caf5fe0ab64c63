"""Running kernels on the threads that PyTorch already has."""

import ctypes
import os
from typing import Any

import torch


class _ThreadPool:
    """PyTorch's OpenMP runtime. A second one would compete with it for the cores."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.fork: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _ThreadPool, ()  # an address means nothing in another process

    def __call__(self) -> tuple[int, int]:
        """The address of GOMP_parallel or 0, and the number of threads to use."""
        if self.fork is None:
            # In the dynamic linker's order: a preloaded runtime replaces PyTorch's.
            libraries = map(ctypes.CDLL, [None, torch._C.__file__])
            found: Any = (getattr(each, "GOMP_parallel", None) for each in libraries)
            fork: Any = next(filter(None, found), None)
            self.fork = ctypes.cast(fork, ctypes.c_void_p).value or 0
        # A forked process has the runtime's record of its threads, but not the threads.
        if not self.fork or os.getpid() != self.process:
            return 0, 1
        return self.fork, torch.get_num_threads()


_thread_pool = _ThreadPool()
