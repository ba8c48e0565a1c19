"""Random programs with integer parameters agree with brute-force enumeration.

`STANLITE_TEST_SEEDS=100-199 pytest tests/marginalization/test_random_sums.py` tests other seeds.
"""

import os

import pytest
from marginalization.random_programs import ProgramGenerator, check_program

FIRST_SEED, LAST_SEED = map(int, os.environ.get("STANLITE_TEST_SEEDS", "0-39").split("-"))


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_sum_equals_enumeration(seed):
    print(ProgramGenerator(seed).create_case().format_program())
    if check_program(seed, "autograd" if seed % 16 else "native") == "refused":
        pytest.skip("refused, for a documented cause")
