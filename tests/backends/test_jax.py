"""The JAX file, against the oracle and the PyTorch file."""

import ast
import inspect
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import oracle
import pytest
import torch
from hypothesis import given, settings
from layers import assert_same, make_for, module, on_dicts, ragged_mask, samples_for
from strategies import layer_options

from permeq_codegen import PermeqError, generate

jax = pytest.importorskip("jax")
jnp = jax.numpy

QUICK_TO_COMPILE = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
jit = partial(jax.jit, compiler_options=QUICK_TO_COMPILE)
MYPY_CACHE = Path(__file__).resolve().parents[2] / ".mypy_cache"  # holds jax's types
PAIRS, GRAPH = "[n,n]", "node[n], edge[n,n], graph[]"
SIZES = {"n": 3, "m": 4, "k": 2}
FIRST = {"layout": "channels-first"}

# The options of a file, and the settings of its layer.
CASES = {
    "2to2": ({"signature": PAIRS}, {}),
    "3to2": ({"signature": "[n,n,n] -> [n,n]", **FIRST}, {"aggregation": "max"}),
    "pelican": (
        {"signature": PAIRS, "factorized": True, "exponents": True},
        {"typical_n": 2.5},
    ),
    "3to3": (
        {"signature": "[n,n,n]", "ops": "abc->bca,aba->cab,abb->aca,abc->dbd"},
        {"aggregation": "sum", "reference_n": 2, "bias": False},
    ),
    "orbit": ({"signature": PAIRS, "basis": "orbit", "symmetric": "both"}, {}),
    "0to5": ({"signature": "[] -> [n,n,n,n,n]", "ops": "->abacb", **FIRST}, {}),
    "orbit 0to5": (
        {"signature": "[] -> [n,n,n,n,n]", "ops": "->aabaa", "basis": "orbit"},
        {"aggregation": "sum"},
    ),
    "graph": (
        {"signature": f"{GRAPH}, unread[n] -> e[n,m], g[]", **FIRST}
        | {"exclude_ops": "unread[*]->e[*],unread[*]->g[*]", "factorized": True},
        {"aggregation": "sum", "reference_n": {"n": 2}},
    ),
    "two sets": ({"signature": "[n,m] -> a[m,n], b[m,m]", "basis": "orbit"}, {}),
    "product": (
        {"signature": "a[n,n] * b[n,n], c[n] * c[n] -> [n,n]", "prime": True},
        {},
    ),
}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@contextmanager
def strict_promotion():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def jax_file(**options):
    return module(None, None, backend="jax", **options)


def to_jax(tree):
    return jax.tree.map(lambda tensor: jnp.asarray(tensor.detach().numpy()), tree)


def to_torch(tree):
    return jax.tree.map(lambda array: torch.tensor(np.asarray(array)), tree)


def index_sets(layer):
    sides = oracle.tensors(layer)
    return sorted({name for side in sides for sets in side.values() for name in sets})


def bound(layer, options):
    """apply(params, x, masks) with the layer's settings, on dicts alone."""
    keywords = {"aggregation": layer.aggregation, "reference_n": layer.reference_n}
    if options.get("exponents"):
        keywords["typical_n"] = layer.typical_n

    def run(params, x, masks, **more):
        mask = masks.get("n") if hasattr(layer, "k1") else masks
        apply = partial(jax_file(**options).apply, params, **keywords, **more)
        return on_dicts(apply, x, mask)

    return run


def with_nan(layer, x, masks):
    """x with NaN in every padded cell."""
    x, first = dict(x), 2 if layer.layout == "channels-first" else 1
    for name, sets in oracle.tensors(layer)[0].items():
        for axis, each in enumerate(sets, first):
            shape = [4] + [1] * (x[name].dim() - 1)
            shape[axis] = -1
            x[name] = x[name].where(masks[each].view(shape), torch.nan)
    return x


def ragged_batch(options, settings):
    layer = make_for(settings=settings, **options)
    masks = {name: ragged_mask(SIZES[name]) for name in index_sets(layer)}
    return layer, samples_for(layer, SIZES, (4,)), masks


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_with_nan_in_the_padding(case):
    options, settings = CASES[case]
    layer, x, masks = ragged_batch(options, settings)
    x = {name: tensor.requires_grad_() for name, tensor in x.items()}
    y = oracle.layer_outputs(layer, x, masks)
    direction = {name: torch.randn_like(tensor) for name, tensor in y.items()}
    leaves, tree = jax.tree.flatten((dict(layer.named_parameters()), x))
    total = sum((y[name] * direction[name]).sum() for name in y)
    gradients = torch.autograd.grad(total, leaves, materialize_grads=True)

    @jit
    def step(params, x, masks, direction):
        y, backward = jax.vjp(partial(bound(layer, options), masks=masks), params, x)
        return y, backward(direction)

    given = dict(layer.state_dict()), with_nan(layer, x, masks), masks, direction
    with strict_promotion():
        found = to_torch(step(*to_jax(given)))
    assert_same(found, (y, tree.unflatten(gradients)))
    mask = masks["n"] if hasattr(layer, "k1") else masks
    assert_same(found[0], on_dicts(layer, x, mask))


@settings(max_examples=6)
@given(layer_options())
def test_any_options_give_the_oracles_values(options):
    layer, x, masks = ragged_batch(options, {})
    y = jit(bound(layer, options))(*to_jax((layer.state_dict(), x, masks)))
    assert_same(to_torch(y), oracle.layer_outputs(layer, x, masks))


@pytest.mark.parametrize("case", ["pelican", "orbit", "0to5", "two sets"])
def test_one_export_serves_every_size_and_batch(case):
    options, settings = CASES[case]
    layer, x, masks = ragged_batch(options, settings)
    params, x, masks = to_jax((layer.state_dict(), x, masks))
    batch, n, m = jax.export.symbolic_shape("batch, n, m")
    symbols = {4: batch}, {3: n, 4: m, 2: 2}

    def symbolic(array):
        shape = [symbols[axis > 0][size] for axis, size in enumerate(array.shape)]
        return jax.ShapeDtypeStruct(shape, array.dtype)

    # The unmasked path has the symbolic n in its arithmetic.
    masks = masks if case in ("0to5", "two sets") else {}
    shapes = jax.tree.map(symbolic, (x, masks))
    exported = jax.export.export(jax.jit(bound(layer, options)))(params, *shapes)
    sizes = {"n": 2, "m": 5}
    x = samples_for(layer, sizes, (3,))
    real = {name: torch.ones(3, sizes[name]).bool() for name in index_sets(layer)}
    y = jit(exported.call)(params, *to_jax((x, real if masks else {})))
    assert_same(to_torch(y), oracle.layer_outputs(layer, x, real))


def test_vmap_over_weights_and_samples_in_three_precisions():
    options = {"signature": "[n,n] -> [n]", "exponents": True}
    layer, x, masks = ragged_batch(options, {"typical_n": 2})
    expected = oracle.layer_outputs(layer, x, masks)[""]
    params, x, masks = to_jax((layer.state_dict(), with_nan(layer, x, masks), masks))
    params = jax.tree.map(lambda each: np.stack([each] * 4), params)
    for dtype, tolerance in ("float64", 1e-9), ("float32", 1e-5), ("bfloat16", 0.1):
        cast = jax.tree.map(
            lambda each, to=dtype: each.astype(jnp.dtype(to)), (params, x)
        )
        y = jit(jax.vmap(bound(layer, options)))(*cast, masks)[""]
        assert y.dtype == dtype
        assert_same(to_torch(np.asarray(y, "float64")), expected, tolerance)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("masked", [False, True])
def test_bfloat16_stays_bfloat16(case, masked):
    options, settings = CASES[case]
    layer, x, masks = ragged_batch(options, settings)
    shapes = jax.tree.map(
        lambda each: jax.ShapeDtypeStruct(each.shape, "bfloat16"),
        (layer.state_dict(), x),
    )
    sizes = {"n": 3} if "0to5" in case else {"n": {"m": 4}} if case == "graph" else {}
    run = partial(bound(layer, options), **sizes)
    with strict_promotion():
        y = jax.eval_shape(run, *shapes, to_jax(masks) if masked else {})
    assert {each.dtype.name for each in y.values()} == {"bfloat16"}


def test_a_state_dict_serves_as_it_is_on_integers_and_on_no_entities():
    layer, file = make_for("[n] -> []"), jax_file(signature="[n] -> []")
    x = torch.tensor([[1, 0], [0, 0], [1, 1]])
    assert_same(to_torch(file.apply(layer.state_dict(), x.numpy())), layer(x.double()))
    for aggregation in "mean", "max":
        apply = jit(partial(file.apply, aggregation=aggregation))
        y = apply(to_jax(layer.state_dict()), np.ones((0, 2)))
        assert_same(to_torch(y), layer.bias[0])


@pytest.mark.parametrize("dtype", ["int32", "uint8", "bool"])
@pytest.mark.parametrize("aggregation", ["mean", "max"])
def test_integers_beside_floats_count_as_those_floats(dtype, aggregation):
    options = {"signature": "node[n], edge[n,n] -> node[n]"}
    layer, x, masks = ragged_batch(options, {"aggregation": aggregation})
    x["node"] = (x["node"] > 0).double()
    expected = oracle.layer_outputs(layer, x, masks)
    params, x, masks = to_jax((layer.state_dict(), x, masks))
    x["node"] = x["node"].astype(dtype)
    assert_same(to_torch(jit(bound(layer, options))(params, x, masks)), expected)


@pytest.mark.parametrize("case", CASES)
def test_any_batch_axis_may_be_sharded_explicitly(case):
    options, settings = CASES[case]
    layer, x, masks = ragged_batch(options, settings)
    expected = oracle.layer_outputs(layer, x, masks)

    def step(params, x, masks):
        y, backward = jax.vjp(partial(bound(layer, options), masks=masks), params, x)
        return y, backward(y)

    params, x, masks = to_jax((layer.state_dict(), x, masks))
    data = jax.tree.map(lambda array: array.reshape(2, 2, *array.shape[1:]), (x, masks))
    with jax.set_mesh(jax.make_mesh((2,), ("data",))), strict_promotion():
        params = jax.device_put(params, jax.P())
        for spec in jax.P("data"), jax.P(None, "data"):
            given = params, *jax.device_put(data, spec)
            y, _ = jax.eval_shape(step, *given)
            assert all(
                array.sharding.spec[: len(spec)] == spec[:] for array in y.values()
            )
        y = jit(bound(layer, options))(*given)
    assert_same({name: t.flatten(0, 1) for name, t in to_torch(y).items()}, expected)


def test_a_mean_in_half_precision_does_not_overflow():
    params = {"weight": np.ones((1, 1, 1), "float16")}
    x = np.full((100, 1), 1000, "float16")
    assert jit(jax_file(signature="[n] -> []").apply)(params, x) == 1000


@pytest.mark.parametrize(
    "options, reduce",
    [
        ({"signature": PAIRS}, "max"),
        ({"signature": "[n] -> [n,n]", "basis": "orbit"}, "sum"),
        ({"signature": "[n,m,n] -> [m,n,n]", "max_transfer": 1, **FIRST}, "sum"),
    ],
)
def test_each_op_alone_with_the_same_annotation(options, reduce):
    layer, file = make_for(**options), jax_file(**options)
    (source,), (target,) = (side.values() for side in oracle.tensors(layer))
    axes = tuple((name, SIZES[name]) for name in source + target)
    x, channel = samples_for(layer, SIZES, ())[""], 0 if "layout" in options else -1
    with strict_promotion():
        ops = jit(partial(file.construct_ops, reduce=reduce))(to_jax(x))
    original = module(None, None, class_name="Layer", **options)
    assert list(file.OPS) == list(original.OPS)
    assert file.BIAS_PATTERNS == original.BIAS_PATTERNS
    for name, y in zip(file.OPS, to_torch(ops), strict=True):
        expected = oracle.apply(name, x.movedim(channel, -1), axes, layer.basis, reduce)
        assert_same(y.movedim(channel, -1), expected)
        assert inspect.getdoc(file.OPS[name]) == inspect.getdoc(original.OPS[name])


@pytest.mark.parametrize("case", ["2to2", "pelican"])
def test_init_draws_as_the_pytorch_layer_does(case):
    options, settings = CASES[case]
    layer = make_for(channels=(300, 200), settings=settings, **options)
    layer.reset_parameters()
    init = partial(jax_file(**options).init, in_channels=300, out_channels=200)
    with strict_promotion():
        params = to_torch(jit(init)(jax.random.key(0)))
    assert params.keys() == layer.state_dict().keys()
    for name, expected in layer.state_dict().items():
        assert params[name].shape == expected.shape
        spreads = (each.flatten(1).float().std(1) for each in (params[name], expected))
        torch.testing.assert_close(*spreads, rtol=0.3, atol=0)


@pytest.mark.parametrize("case", ["graph", "two sets"])
def test_init_gives_the_shapes_of_a_signatures_state_dict(case):
    options = CASES[case][0]
    inputs, outputs = oracle.tensors(make_for(**options))
    channels = [
        {name: start + i for i, name in enumerate(side)} if all(side) else start
        for start, side in [(2, inputs), (7, outputs)]
    ]
    for bias in True, False:
        state = make_for(channels=channels, settings={"bias": bias}, **options)
        init = jax_file(**options).init
        params = jax.eval_shape(
            lambda key, init=init, bias=bias: init(
                key, *channels, bias, dtype="float16"
            ),
            jax.random.key(0),
        )
        assert {name: (each.shape, each.dtype) for name, each in params.items()} == {
            name: (each.shape, "float16") for name, each in state.state_dict().items()
        }


@pytest.mark.parametrize(
    "change, message",
    [
        ({"x": np.ones((5, 3, 4, 2))}, "[*batch, n, n, 2], got [5, 3, 4, 2]"),
        ({"x": np.ones((5, 2, 3, 3))}, "use --layout channels-first"),
        ({"mask": np.ones(3)}, "a mask [5, 3], got [3]"),
        ({"aggregation": "min"}, "mean, sum or max, not 'min'"),
        ({"reference_n": 3}, "needs aggregation='sum'"),
        ({"params": {"weight": np.ones((11, 2, 3))}}, "(15, 2, 3), got (11, 2, 3)"),
        ({"params": {"bias": np.ones((2, 3))}}, "['weight', 'bias'], got ['bias']"),
        ({"params": dict.fromkeys(["weight", "exponent"])}, "'exponent']"),
        (
            {"params": {"weight": np.ones((15, 2, 3)), "bias": np.ones((2, 1))}},
            "params['bias'] must have shape (2, 3), got (2, 1)",
        ),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"params": {"weight": np.ones((15, 2, 3))}, "x": np.ones((5, 3, 3, 2))}
    with pytest.raises(ValueError, match=re.escape(message)):
        jax.eval_shape(lambda: jax_file(signature=PAIRS).apply(**good | change))


@pytest.mark.parametrize(
    "case, change, message",
    [
        ("orbit", {"aggregation": "max"}, "maxima do not subtract"),
        ("pelican", {"typical_n": 0}, "typical_n must be positive"),
        ("0to5", {}, "needs a size n >= 0 or a mask"),
        ("graph", {}, "x does not show the size of ['m']"),
        ("graph", {"n": {"n": 5, "m": 1}}, "the index set n has size 3"),
        ("two sets", {"reference_n": {"m": 2}}, "needs aggregation='sum'"),
    ],
)
def test_bad_settings_are_named(case, change, message):
    options, settings = CASES[case]
    layer, x, _ = ragged_batch(options, settings)
    apply = partial(jax_file(**options).apply, **change)
    with pytest.raises(ValueError, match=re.escape(message)):
        jax.eval_shape(apply, *to_jax((layer.state_dict(), x.get("", x))))


@pytest.mark.parametrize(
    "option",
    [{"tuned": True}, {"native": True}, {"storage": "packed"}, {"class_name": "A"}],
)
def test_what_jax_lacks_is_refused(option):
    with pytest.raises(PermeqError, match="--backend jax"):
        generate(2, 2, backend="jax", **option)


def test_the_text_is_clean_and_imports_only_jax(tmp_path):
    smallest = [{"signature": "[] -> []"}, {"signature": "[n]", "ops": "a->a"}]
    for number, options in enumerate(
        [*smallest, *(each for each, _ in CASES.values())]
    ):
        text = generate(backend="jax", **options)
        (tmp_path / f"layer_{number}.py").write_text(text)
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", node.names[0].name).split(".")[0]
                assert name == "jax" or name in sys.stdlib_module_names
    for tool in [
        ["ruff", "check", "--isolated", "--select=E,F,W,I,B,UP,SIM,RUF059"],
        ["ruff", "format", "--isolated", "--diff"],
        ["mypy", "--strict", "--cache-dir", MYPY_CACHE],
    ]:
        command = [sys.executable, "-m", *tool, "."]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("stack_first", [False, True])
def test_the_benchmarks_algorithm_2_computes_the_same_layer(stack_first):
    from benchmarks.jax_layers import algorithm_2

    layer = make_for(PAIRS, settings={"bias": False})
    x = samples_for(layer, SIZES)[""]
    y = jit(algorithm_2(2, 2, stack_first))(*to_jax((layer.state_dict(), x)))
    assert_same(to_torch(y), oracle.layer_output(layer, x))
