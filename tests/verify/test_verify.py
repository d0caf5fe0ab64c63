"""`permeq-gen verify` passes what we generate, and names what an edit broke."""

import re
import sys
from functools import cache

import oracle
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from permeq_codegen import generate
from permeq_codegen.core import all_ops
from permeq_codegen.vendoring.header import read_header
from permeq_codegen.verify.definition import Definition

source = cache(generate)


@pytest.fixture
def verify(cli, tmp_path):
    def verify(text):
        (tmp_path / "layer.py").write_bytes(text.encode())
        return cli("verify", tmp_path / "layer.py")

    return verify


def mutated(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


def failures(result):
    assert result.exit_code == 1, result.output
    return dict(re.findall(r"FAIL  (.+?)  +(.*)", result.output))


def with_forward(text, body, condition="True"):
    """`text`, with `body` run on forward's result y where `condition` holds."""
    return text + (
        "\nLayer = next(v for v in [*globals().values()] if hasattr(v, 'op_names'))\n"
        "def forward(self, x, mask=None, original=Layer.forward):\n"
        "    y = original(self, x, mask)\n"
        f"    return ({body}) if {condition} else y\n"
        "Layer.forward = forward\n"
    )


@settings(max_examples=80)
@given(
    st.sampled_from([op for k in range(4) for op in (*all_ops(k, 2), *all_ops(2, k))]),
    st.integers(1, 4),
    st.sampled_from(["diagram", "orbit"]),
    st.sampled_from(["sum", "max"]),
)
def test_its_definitions_equal_the_oracle(op, n, basis, reduce):
    x = torch.randn(*[n] * op.k1, 2, dtype=torch.float64)
    y = Definition([op], [], basis == "orbit", False).op(op, x[None], n, reduce)
    torch.testing.assert_close(y[0], oracle.apply(op.name, x, n, basis, reduce))


@pytest.mark.parametrize(
    ("k1", "k2", "options", "report"),
    [
        (3, 3, {}, "all 203 ops, of rank 203 at n = 6"),
        (2, 2, {"tuned": True, "class_name": "Mine"}, "Mine, 2->2"),
        (
            2,
            2,
            {"basis": "orbit", "layout": "channels-first"},
            "all 15 ops, of rank 15",
        ),
        (0, 2, {"layout": "channels-first"}, "all 2 ops, of rank 2"),
        (0, 2, {"basis": "orbit", "tuned": True}, "all 2 ops, of rank 2"),
        (3, 0, {}, "all 5 ops, of rank 5"),
        (2, 2, {"symmetric": "input"}, "all 11 ops, of rank 11"),
        (1, 3, {"symmetric": "output", "basis": "orbit"}, "all 7 ops, of rank 7"),
        (2, 2, {"symmetric": "both", "tuned": True}, "all 9 ops, of rank 9"),
        (2, 2, {"max_transfer": 1}, "13 of 15 ops.*absent: ab->ab, ab->ba"),
        (2, 1, {"ops": "ab->c", "basis": "orbit"}, "1 of 5 ops, of rank 1"),
        (6, 6, {"ops": "abcdef->fedcba,aabbcd->ceefag"}, "2 of 4,213,597 ops"),
    ],
)
def test_generated_files_pass(verify, k1, k2, options, report):
    result = verify(source(k1, k2, **options))
    assert result.exit_code == 0, result.output
    assert re.search(report, result.output)


@pytest.mark.parametrize(
    ("change", "remark"),
    [
        (lambda text: text + "class Mine(PermEq1to1): ...\n", "edited by hand"),
        (lambda text: read_header(text).body, "no header"),
        (lambda text: mutated(text, "--k1 1", "--later-option --k1 1"), "all 2 ops"),
        (lambda text: "\ufeff" + text.replace("\n", "\r\n"), "channels-last\n"),
    ],
)
def test_harmless_changes_pass(verify, tmp_path, change, remark):
    result = verify(change(source(1, 1)))
    assert result.exit_code == 0 and remark in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["layer.py"]


def test_a_wrong_axis_in_an_op(verify):
    head, name, body = source(2, 2).partition("def ab_to_cb(")
    failed = failures(verify(head + name + mutated(body, "[-3]", "[-2]")))
    assert failed.keys() == {"ops", "reference", "masks", "completeness"}
    assert failed["ops"].endswith(": ab->cb")
    assert "in ab->cb (weight[12]) (" in failed["reference"]
    assert "rank 14" in failed["completeness"]


def test_a_wrong_axis_in_the_fast_path(verify):
    text = re.sub(r"(x_ab_sum_a = .*?)-3", r"\1-2", source(2, 2), count=1)
    failed = failures(verify(text))
    assert failed.keys() == {"fast path", "masks"}
    assert re.findall(r"\w+->\w+", failed["fast path"]) == [
        "ab->bb",
        "ab->bc",
        "ab->cb",
    ]


def test_swapped_weights(verify):
    runs = '"ab_along_b": 3, "ab_along_a": 3'
    text = mutated(source(2, 2), runs, '"ab_along_a": 3, "ab_along_b": 3')
    failed = failures(verify(text))
    assert "aa->ab (weight[7])" in failed["fast path"] and "ops" not in failed


def test_an_op_dropped_from_the_fast_path(verify):
    text = re.sub(r".*# weight\[14\].*\n", "", source(2, 2))
    assert "in ab->ba (weight[14]) (" in failures(verify(text))["fast path"]


def test_an_op_dropped_from_the_list(verify):
    text = mutated(source(2, 2), '    "ab->ba": ab_to_ba,\n', "")
    assert "ab->ba" in failures(verify(text))["interface"]


def test_an_op_dropped_from_the_whole_file(verify):
    text = source(2, 2, exclude_ops="ab->ca")
    failed = failures(verify(mutated(text, " --exclude-ops 'ab->ca'", "")))
    assert failed.keys() == {"completeness"} and "ab->ca" in failed["completeness"]


def test_ops_listed_in_another_order(verify):
    first, second = '    "ab->ab": ab_to_ab,\n', '    "ab->ba": ab_to_ba,\n'
    text = mutated(source(2, 2), first + second, second + first)
    assert "op_names at ab->ba" in failures(verify(text))["interface"]


@pytest.mark.parametrize(
    ("body", "condition", "check", "detail"),
    [
        ("y.flip(-2)", "True", "equivariance", "order [1, 0, 2"),
        ("original(self, x)", "True", "masks", "masked=True"),
        ("original(self, x.detach(), mask)", "True", "fast path", "gradient for x ("),
        ("y + 1", "self.aggregation == 'max'", "fast path", "all parameters 0"),
        ("-y", "not torch.is_grad_enabled()", "fast path", "a->a (weight[1])"),
        ("-y", "torch.is_grad_enabled()", "fast path", "while training"),
        ("y * torch.nan", "x.shape[-2] == 1", "fast path", "n=1"),
        ("y.sum(-2)", "True", "fast path", "[2, 3]"),
        ("undefined", "True", "fast path", "in forward: NameError"),
    ],
)
def test_other_faults(verify, body, condition, check, detail):
    assert (
        detail in failures(verify(with_forward(source(1, 1), body, condition)))[check]
    )


def test_a_fault_in_wide_layers_only(verify):
    text = with_forward(source(1, 1, tuned=True), "y * 1.00001", "x.shape[-1] > 32")
    assert "channels=" in failures(verify(text))["fast path"]


@pytest.mark.parametrize(
    "function, check",
    [
        ("_fourier_mix", "fast path"),
        ("_fourier_unmix", "fast path"),
        ("_direct_unmix", "fast path"),
        ("_sparse_backward", "fast path"),
        ("_zero_padding", "masks"),
    ],
)
def test_it_reaches_every_path_of_a_tuned_file(verify, function, check):
    text = source(2, 2, tuned=True) + f"{function} = lambda *_: reached\n"
    assert "'reached' is not defined" in failures(verify(text))[check]


@pytest.mark.parametrize("tail", ["def (", "import absent_module", "raise SystemExit"])
def test_a_file_that_no_longer_imports_fails(verify, tail):
    assert failures(verify(source(1, 1) + tail)).keys() == {"interface"}


def test_other_files_are_refused_without_being_run(verify, cli, tmp_path):
    marker = tmp_path / "ran"
    for text in (f"open({str(marker)!r}, 'w')", cli("rlc", "--data", "set").stdout):
        result = verify(text)
        assert result.exit_code == 2 and "not a layer file" in result.output
    assert not marker.exists()
    assert cli("verify", tmp_path / "absent.py").exit_code == 2


def test_one_bad_file_among_several_fails(cli, tmp_path):
    (tmp_path / "bad.py").write_text(with_forward(source(1, 0), "-y"))
    (tmp_path / "good.py").write_text(source(1, 0))
    result = cli("verify", tmp_path / "bad.py", tmp_path / "good.py")
    assert result.exit_code == 1 and result.output.endswith("all checks passed\n")


def test_it_says_how_to_get_torch_and_that_it_runs_the_file(verify, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = verify(source(1, 1))
    assert result.exit_code == 2 and "pip install torch" in result.output
    assert "runs the code" in cli("verify", "--help").output
