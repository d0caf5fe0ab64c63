"""The matrix-completion example and its reader."""

import random

import pytest
from example_tools import example, metrics

InputError = example("harness").InputError
read_ratings = example("ratings_data").read_ratings
HEADER = "user,item,rating\n"


def write(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "Zoë,7,3.5\n",
        "Zoë,7,3.5",
        "Zoë\t7.0\t3.5\r\n\r\n",
        "\ufeffMy ratings\r\n\r\nUser ID ; Item ; Rating;\r\n Zoë ; 7 ; 3,5;\r\n;;\r\n",
        ',rating,movieId,userId,note\n0,3.5,"7",Zoë,"a,\nb"\n',
    ],
)
def test_files_as_users_type_them(tmp_path, text):
    assert read_ratings(write(tmp_path, "r.csv", text)) == [("Zoë", "7", 3.5)]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "line 1: expected a header"),
        ("1,2,3,978300760\n", "line 1: expected a header"),
        (HEADER, "has no ratings"),
        (HEADER + "1,2,3\n1,3,3,5\n", "line 3: expected 3 cells, got 4"),
        (HEADER + "1,2,NaN\n", "line 2: the rating 'NaN' is not a number"),
        (HEADER + '1,2,"1,250"\n', "ambiguous"),
        (HEADER + "Total,,12\n", "line 2: the user or the item is empty"),
    ],
)
def test_bad_files(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_ratings(write(tmp_path, "r.csv", text))


def test_it_learns_tastes_that_offsets_cannot_on_any_scale(tmp_path):
    """Two camps, each of which mostly rates its own films, and likes only those."""
    rng = random.Random(0)
    lines = [
        f"user {user},film {item},{900 if (user + item) % 2 else 100}\n"
        for user in range(40)
        for item in range(40)
        if rng.random() < (0.8 if (user + item) % 2 else 0.3)
    ]
    rng.shuffle(lines)
    train = write(tmp_path, "train.csv", HEADER + "".join(lines[99:] + lines[-5:]))
    test = write(tmp_path, "test.csv", "".join(lines[:99]) + "new,film 1,900\n")
    found = metrics(
        "matrix_completion", "--train", train, "--test", test, "--steps", 60
    )
    assert found["rmse"] < 0.6 * found["offsets_rmse"]
    assert found["train_cells"] == len(lines) - 99
    assert (found["test_cells"], found["test_cells_with_a_new_id"]) == (100, 1)


def test_equal_ratings_and_ids_that_do_not_match(tmp_path, capsys):
    train = write(tmp_path, "train.csv", "a,x,2\nb,x,2\nc,x,2\n")
    test = write(tmp_path, "test.csv", "A,X,3\nA,X,3\n")
    found = metrics("matrix_completion", "--train", train, "--test", test, "--steps", 2)
    assert found["rmse"] == found["offsets_rmse"] == 1
    assert "2 of 2 test cells" in capsys.readouterr().err
