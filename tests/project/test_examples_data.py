"""The examples' readers and the spreadsheet converter."""

import re
import shutil

import numpy as np
import openpyxl
import pytest
from example_tools import example, run_example

InputError = example("harness").InputError
drug_data = example("drug_data")
read_omniglot = example("omniglot_data").read_omniglot
read_graphs = example("tu_data").read_graphs

HEADER = b"combo,growth_median\n"


@pytest.mark.parametrize(
    "content",
    [
        HEADER + b"AMP1+TMP3,12.5\n",
        b"\xef\xbb\xbfCombo , Growth_Median\r\n\r\n amp1 + tmp3 , 12.5\r\n,\r\n",
        b'growth_median,note,combo\n"1.25e1","a,b",AMP1+TMP3',
    ],
)
def test_combinations_as_users_save_them(tmp_path, content):
    (tmp_path / "combinations.csv").write_bytes(content)
    (row,) = drug_data.read_combinations(tmp_path)
    assert [drug_data.TOKENS[token] for token in row.tokens] == ["AMP1", "TMP3"]
    assert row.growth == 12.5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "one column 'combo'"),
        (b"combo;growth_median\nAMP1;3\n", "comma-separated"),
        (HEADER + b"AMP1,3\nXYZ1,3\n", "line 3: 'XYZ1' is not a drug"),
        (HEADER + b"AMP1,nan\n", "line 2: 'nan' is not a number"),
        (HEADER + b"AMP1,3,5\n", "line 2: expected 2 cells, got 3"),
        (HEADER + b"AMP1+CPR1+DOX1+ERY1+FOX1+FUS1,3\n", "more than 5 drugs"),
        (b"\xff\xfe", "not UTF-8"),
    ],
)
def test_bad_combinations(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "combinations.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"combinations.csv.*{cause}"):
        drug_data.read_combinations(tmp_path)


def test_converter_reproduces_the_table(shared, tmp_path):
    study, output = shared / "data/tekin2018", tmp_path / "new/combinations.csv"
    run_example("convert_drug_spreadsheets", study / "published", "-o", output)
    expected = (study / "combinations.csv").read_text().splitlines()
    assert output.read_text().splitlines() == expected


def write_spreadsheets(folder, words):
    """Spread the words over the ten files, so that blocks straddle them."""
    for number, part in enumerate(np.array_split(words, 10)):
        workbook = openpyxl.Workbook()
        workbook.active.append([" ".join(part[:3]), None, *map(str, part[3:])])
        workbook.save(folder / f"sub_{number}.xlsx")


def block(heading, numbers):
    drugs = [heading[start : start + 3] for start in range(0, 20, 4)]
    subsets = [[d for i, d in enumerate(drugs) if k >> i & 1] for k in range(1, 32)]
    return [heading, *map("+".join, subsets), *map(str, numbers)]


def test_converter_keeps_the_first_measurement(tmp_path):
    first = block("AMP1CPR1ERY1DOX1TMP1", ["1.5TMP-1", *range(1, 93)])
    second = block("AMP1CPR1ERY1DOX1TMP2", range(100, 224))
    write_spreadsheets(tmp_path, first + second)
    run_example("convert_drug_spreadsheets", tmp_path, "-o", tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert len(lines) == 1 + 31 + 16
    assert lines[1] == "AMP1,1,0.1500,31.0000,62.0000,,31.0000"
    assert "TMP2,1,115.0000,146.0000,177.0000,208.0000,161.5000" in lines


@pytest.mark.parametrize(
    ("numbers", "third_file", "cause"),
    [
        (range(92), None, "sub_0.xlsx, block AMP1CPR1ERY1DOX1TMP1: expected 3 or 4"),
        (["n/a", *range(92)], None, "'n/a' is not a number"),
        (range(93), b"text", "sub_2.xlsx is not an Excel workbook"),
    ],
)
def test_bad_spreadsheets_leave_the_output_whole(
    tmp_path, capsys, numbers, third_file, cause
):
    write_spreadsheets(tmp_path, block("AMP1CPR1ERY1DOX1TMP1", numbers))
    if third_file:
        (tmp_path / "sub_2.xlsx").write_bytes(third_file)
    (tmp_path / "out.csv").write_text("kept")
    with pytest.raises(SystemExit, match="2"):
        run_example("convert_drug_spreadsheets", tmp_path, "-o", tmp_path / "out.csv")
    assert cause in capsys.readouterr().err
    assert (tmp_path / "out.csv").read_text() == "kept"


def test_omniglot_folders_match_the_archive(shared):
    from_folders = read_omniglot(shared / "data/omniglot_sample")
    from_archive = read_omniglot(shared / "data")
    assert [len(part.images) for part in from_archive] == [964, 659]
    # The sample's files are numbered 0709, 0710, 0965 and 0966.
    for small, whole, first in zip(from_folders, from_archive, (708, 0), strict=True):
        assert np.array_equal(small.images, whole.images[first : first + 2])
        assert list(small.alphabets) == list(whole.alphabets[first : first + 2])


def test_bad_omniglot_folders(shared, tmp_path):
    with pytest.raises(InputError, match="no folders .*images_background"):
        read_omniglot(tmp_path)
    sample = shared / "data/omniglot_sample/images_background/Alphabet_of_the_Magi"
    character = tmp_path / "images_background/Magi/character01"
    character.mkdir(parents=True)
    for file in sorted((sample / "character01").iterdir())[1:]:
        shutil.copyfile(file, character / file.name)
    with pytest.raises(InputError, match="character01 has 19 PNG files, not 20"):
        read_omniglot(tmp_path)
    (character / "0709_01.png").write_text("text")
    with pytest.raises(InputError, match="0709_01.png is not a readable image"):
        read_omniglot(tmp_path)


def test_bad_omniglot_archives(tmp_path):
    file = tmp_path / "omniglot_28.npz"
    file.write_text("text")
    with pytest.raises(InputError, match="omniglot_28.npz is not an .npz"):
        read_omniglot(file)
    np.savez(file, images=np.zeros(3))
    with pytest.raises(InputError, match="character is not a file"):
        read_omniglot(file)
    np.savez(file, images=np.zeros((1, 9, 9)), character=[0], alphabet=[0], split=[0])
    with pytest.raises(InputError, match=r"got float64 \[1, 9, 9\]"):
        read_omniglot(file)


@pytest.mark.parametrize(
    ("name", "classes", "nodes", "edges"),
    [("MUTAG", [63, 125], 3371, 3721), ("PTC_MR", [192, 152], 4915, 5054)],
)
def test_tu_sets_have_their_published_sizes(shared, name, classes, nodes, edges):
    graphs = read_graphs(shared / "data/tu" / name)
    assert np.bincount([graph.label for graph in graphs]).tolist() == classes
    assert sum(len(graph.node_types) for graph in graphs) == nodes
    assert sum(len(graph.edges) for graph in graphs) == 2 * edges


def write_tu(folder, **changes):
    """Two graphs whose nodes are interleaved."""
    parts = {
        "A": "2, 4\r\n1,3\r\n3 5\r\n\r\n",
        "graph_indicator": "1\n2\n1\n2\n1",
        "graph_labels": "\ufeff1\n-1\n",
        "node_labels": "7\n3\n3\n9\n7\n",
        "edge_labels": "5\n2\n5\n",
    }
    for part, text in (parts | changes).items():
        if text is not None:
            (folder / f"X_{part}.txt").write_text(text, "utf-8", newline="")
    return folder


def test_tu_graphs_are_renumbered(tmp_path):
    assert [
        (g.node_types.tolist(), g.edges.tolist(), g.edge_types.tolist(), g.label)
        for g in read_graphs(write_tu(tmp_path))
    ] == [([1, 0, 1], [[0, 1], [1, 2]], [0, 1], 1), ([0, 2], [[0, 1]], [1], 0)]


@pytest.mark.parametrize(
    ("labels", "note"), [("7\n1\n7\n7\n-1\n0", "left out 4 graph"), ("1\n-1", "^$")]
)
def test_tu_graph_ids_may_have_gaps(tmp_path, capsys, labels, note):
    write_tu(tmp_path, graph_indicator="2\n5\n2\n5\n2", graph_labels=labels)
    graphs = [(g.edges.tolist(), g.label) for g in read_graphs(tmp_path)]
    assert graphs == [([[0, 1], [1, 2]], 1), ([[0, 1]], 0)]
    assert re.search(note, capsys.readouterr().err)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"A": None}, "expected one file NAME_A.txt"),
        ({"graph_labels": None}, "X_graph_labels.txt does not exist"),
        ({"graph_labels": ""}, "X_graph_labels.txt is empty"),
        ({"graph_labels": "0.5\n1"}, "X_graph_labels.txt, line 1: expected 1 integer"),
        (
            {"graph_labels": "1"},
            "indicator.txt names graph 2, but graphs run from 1 to 1",
        ),
        ({"A": "1, 3\n2\n"}, "X_A.txt, line 2: expected 2 integer"),
        ({"A": "0, 2\n"}, "X_A.txt names node 0, but nodes run from 1 to 5"),
        ({"A": "1, 2\n1, 3\n3, 5"}, "X_A.txt: the edge 1, 2 joins two different"),
        ({"node_labels": "1\n"}, "X_node_labels.txt has 1 lines for 5 nodes"),
    ],
)
def test_bad_tu_files(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        read_graphs(write_tu(tmp_path, **changes))
