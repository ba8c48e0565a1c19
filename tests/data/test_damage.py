"""A corrupted file is rejected, or is read with the values that it still contains."""

import random
import re
from pathlib import Path

import numpy as np
import pandas
import pytest
from data_helpers import read_values, write_file

from stanlite import DataError

PROGRAM = "int N; vector[N] y; matrix[N, 2] X;"
Y, X = [1.5, -2000, 0.25], [[11, 42], [73, 24], [35, 96]]
TEMPLATES = {
    "d.csv": "y,X1,X2\n<1.5>,<11>,<42>\n<-2e3>,<73>,<24>\n<0.25>,<35>,<96>\n",
    "d.dat": "y X1 X2\n<1.5> <11> <42>\n<-2e3> <73> <24>\n<0.25> <35> <96>\n",
    "d.json": '{"y": [<1.5>, <-2e3>, <0.25>], "X": [[<11>, <42>], [<73>, <24>], [<35>, <96>]]}',
    "d.R": "y <- c(<1.5>, <-2e3>, <0.25>)\nX <- structure(c(<11>, <73>, <35>, <42>, <24>, <96>), dim=3:2)\n",
}
FRAGMENTS = [*',;:"[](){}#.-\n\t\0 e9', "", "1e999", "9" * 30, "NA", "null", "\u0663", "[" * 500]


def corrupt_text(template, rng):
    """Replace up to one character. Return the text, and the numbers that the edit touched or adjoins."""
    text, spans = "", {}
    for index, part in enumerate(re.split(r"<([-\d.e]{2,})>", template)):
        if index % 2:
            spans[float(part)] = len(text), len(text) + len(part)
        text += part
    start = rng.randrange(len(text) + 1)
    stop = start + rng.randint(0, 1)
    touched = {number for number, (first, last) in spans.items() if start <= last and first <= stop}
    return text[:start] + rng.choice(FRAGMENTS) + text[stop:], touched


@pytest.mark.parametrize("name", TEMPLATES)
def test_corrupted_text_changes_no_other_value(name):
    rng, expected, accepted_count = random.Random(name), np.column_stack([Y, X]), 0
    for _ in range(150):
        text, touched = corrupt_text(TEMPLATES[name], rng)
        try:
            values = read_values(PROGRAM, write_file(name, text))
        except DataError:
            continue
        actual, is_intact = np.column_stack([values["y"], values["X"]]), ~np.isin(expected, list(touched))
        assert actual.shape == expected.shape, text
        assert (actual == expected)[is_intact].all(), text
        accepted_count += 1
    assert 0 < accepted_count < 150


@pytest.mark.parametrize("name", ["d.csv.gz", "d.xlsx", "d.npz"])
def test_corrupted_archive_is_rejected_or_read_exactly(name):
    frame = pandas.DataFrame(np.column_stack([Y, X]), columns=["y", "X1", "X2"])
    if name == "d.npz":
        np.savez(name, y=Y, X=X)
    else:
        (frame.to_excel if name == "d.xlsx" else frame.to_csv)(name)
    content, rng, rejected_count = Path(name).read_bytes(), random.Random(name), 0
    for _ in range(40):
        corrupted = bytearray(content)
        corrupted[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        try:
            assert read_values(PROGRAM, write_file(name, corrupted)) == {"N": 3, "y": Y, "X": X}
        except DataError:
            rejected_count += 1
    assert rejected_count
