"""Random signatures and options, for the property tests."""

import re

from hypothesis import assume
from hypothesis import strategies as st

from permeq_codegen import PermeqError
from permeq_codegen.spec.layer import layer_spec

NAMES = ["items", "type", "training", "in", "x", "a", "a_aa"]


@st.composite
def signatures(draw, most_axes=3):
    sets = st.sampled_from(draw(st.sampled_from(["n", "nm", "nmk"])))

    def side(most):
        names = draw(st.lists(st.sampled_from(NAMES), max_size=3, unique=True)) or [""]
        axes = st.lists(sets, max_size=most if len(names) < 2 else min(most, 2))
        return ", ".join(f"{name}[{','.join(draw(axes))}]" for name in names)

    return f"{side(most_axes)} -> {side(most_axes)}"


@st.composite
def layer_options(draw, **fixed):
    """Keywords of `generate` that go together, with those that are `fixed`."""
    options = {
        "signature": draw(signatures()),
        "basis": draw(st.sampled_from(["diagram", "diagram", "orbit"])),
        "layout": draw(st.sampled_from(["channels-last", "channels-first"])),
        "symmetric": draw(st.sampled_from([None, None, "input", "output", "both"])),
        "factorized": draw(st.booleans()),
        **fixed,
    }
    try:
        names = [term.name for term in layer_spec(**options).selection.terms]
        subset = draw(st.sampled_from([None, None, "ops", "exclude_ops"]))
        if subset:
            options[subset] = draw(st.lists(st.sampled_from(names), min_size=1))
            layer_spec(**options)
    except PermeqError as error:
        assume(not re.search("no op is left|--exponents", str(error)))
        raise
    return options
