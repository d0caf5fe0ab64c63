"""Random programs, and random values for them."""

import numpy as np
from hypothesis import strategies as st
from interpreter import Interpreter
from strategies import layer_options

from permeq_codegen.program import steps
from permeq_codegen.program.lower import lower
from permeq_codegen.program.stacking import stacked
from permeq_codegen.spec.layer import layer_spec

plain = st.sampled_from(["[n,n]", "[n] -> [n,n]", "[n,n,n] -> [n,n]", "[n,n] -> []"])
options = layer_options(layout="channels-last") | plain.flatmap(
    lambda text: layer_options(signature=text, layout="channels-last", exponents=True)
)
seeds = st.integers(0, 2**16)
MANY_BIASES = {"signature": "[n] -> [n,n,n,n,n]", "ops": "a->abcde"}


def stacked_program(**options):
    spec = layer_spec(**options)
    return stacked(lower(spec), spec.selection.signature)


class Trial(Interpreter):
    """An interpreter with random masks and widths, and a source of random values."""

    def __init__(self, seed, aggregation="mean", padded=True, overwrites=False):
        self.random = random = np.random.default_rng(seed)
        sizes = zip("nmk", (3, 2, 4), strict=True)
        masks = {name: random.random(n) < (0.8 if padded else 1) for name, n in sizes}

        class Widths(dict):
            def __missing__(self, width):
                return self.setdefault(width, int(random.integers(1, 4)))

        super().__init__(masks, Widths(), aggregation, overwrites)

    def draw(self, values):
        drawn = {s: self.random.normal(size=self.shape(s.type)) for s in values}
        for array in drawn.values():
            array.flags.writeable = False
        return drawn

    def given(self, program):
        return self.draw([*program.inputs, *program.of_kind(steps.Parameter)])

    def check(self, program, given, expected):
        assert_all_close(self.run(program, given), expected)


def assert_all_close(actual, expected):
    for y, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(y, wanted, atol=1e-9)
