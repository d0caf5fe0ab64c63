"""The kernels under AddressSanitizer and UBSan, in a process of their own."""

import ctypes
import os
import random
import shutil
import struct
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from layers import make_for
from native_checks import check, check_packed, on_schedule, threads

pytestmark = pytest.mark.usefixtures("unformatted")
SERVER = Path(__file__).with_name("native_server.cpp").read_text()
FLAGS = "-std=c++17 -O0 -march=native -pthread -Wall -Wextra -Werror"
FLAGS += " -fsanitize=address,undefined -fno-sanitize-recover=all"
FLAGS += " -DPERMEQ_KEPT_BYTES=0"  # a buffer from a larger call would hide an overrun


class Server:
    """Is called as the library's `run` is. The other side is native_server.cpp."""

    def __init__(self, program):
        self.log, self.calls = program.with_suffix(".log"), 0
        with self.log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            options = {"ASAN_OPTIONS": "detect_leaks=0"}  # which needs ptrace
            self.process = subprocess.Popen(
                [program], env=os.environ | options, **pipes
            )

    def __call__(self, request, sets, tensors):
        arguments, samples = request + sets + tensors, struct.unpack("8q", request)[3]
        starts = len(request), len(request) + len(sets)

        def field(at):
            return struct.unpack_from("q", arguments, at)[0]

        places = [starts[0] - 16, *range(starts[1], len(arguments), 16)]
        sizes = {at: field(at + 8) for at in places}
        for at in range(*starts, 32):
            sizes |= {at + 8: samples * field(at), at + 16: samples * 8}
        sizes = {at: size for at, size in sizes.items() if field(at)}
        parts = [arguments, struct.pack("2q", *starts)]
        parts += [struct.pack(f"{len(sizes)}q", *sizes)]
        parts += [ctypes.string_at(field(at), size) for at, size in sizes.items()]
        self.process.stdin.writelines(struct.pack("q", len(p)) + p for p in parts)
        self.process.stdin.flush()
        result = self.process.stdout.read(8)
        assert result, self.log.read_text()
        for at, size in sizes.items():
            ctypes.memmove(field(at), self.process.stdout.read(size), size)
        self.calls += 1
        return struct.unpack("q", result)[0]


@pytest.fixture(params=["g++", "clang++"])
def sanitized(request, tmp_path):
    """Makes layers whose kernels run in a Server."""
    if not shutil.which(request.param):
        pytest.skip(f"no {request.param}")
    servers = {}

    def compiled(forward, backward, common):
        source = forward + SERVER
        if source not in servers:
            program = tmp_path / f"server{len(servers)}"
            files = [tmp_path / f"{name}.cpp" for name in "abc"]
            for file, text in zip(files, [source, backward, common], strict=True):
                file.write_text(text)
            command = [request.param, *FLAGS.split(), *files, "-o", program]
            subprocess.run(command, check=True)
            servers[source] = Server(program)
            stack.enter_context(servers[source].process)
        return SimpleNamespace(run=servers[source])

    def make(*arguments, **options):
        layer = make_for(*arguments, native=True, **options)
        file = layer.forward.__globals__
        stack.enter_context(mock.patch.dict(file, _compiled=compiled))
        stack.enter_context(mock.patch.object(file["_native"], "entries", {}))
        return layer

    with ExitStack() as stack, threads(3):
        yield make
    assert servers and all(server.calls for server in servers.values())
    assert not any(server.log.read_text() for server in servers.values())


def check_random_shapes(layer, sizes):
    draw = random.Random(0)
    for n in sizes:
        for masked in (), ("n", "m"):
            shape = {"n": n, "m": draw.choice([0, 1, 4])}
            batch = draw.choice([0, 1, 2]) if n < 2 else 2
            check(layer, shape, batch, masked, on_schedule(layer), 1e-8)


def test_order_3_and_two_index_sets(sanitized):
    signature = "t[n,n,n], r[n,m], g[] -> u[n,n,n], v[m,n]"
    channels = {"t": 3, "r": 9, "g": 1}, {"u": 2, "v": 17}
    check_random_shapes(sanitized(signature, channels), [0, 1, 2, 5, 17])
    packed = sanitized(signature, channels, storage="packed")
    check_packed(packed, {"n": [2, 0, 1, 3], "m": [1, 2, 0, 2]})


def test_large_weights_and_exponents(sanitized):
    layer = sanitized("[n,n]", (275, 45), {"typical_n": 3}, exponents=True)
    with torch.no_grad():
        layer.exponent.mul_(0.1)
    check_random_shapes(layer, [0, 1, 6])
