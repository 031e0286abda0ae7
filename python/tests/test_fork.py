"""Random numbers in forked processes. Each test has a fresh interpreter, which has no seed."""

import ast
import subprocess
import sys

import pytest

FORK_TWICE = """
import multiprocessing
context = multiprocessing.get_context("fork")
draws = context.SimpleQueue()
for _ in range(2):
    child = context.Process(target=lambda: draws.put(draw()))
    child.start()
    child.join()
print([draws.get(), draws.get(), draw()])
"""

LOAD_TWO_EPOCHS = """
from torch.utils.data import DataLoader
loader = DataLoader(
    range(2), collate_fn=lambda _: draw(), num_workers=2, multiprocessing_context="fork"
)
print([*loader, *loader])
"""


def draws(*steps):
    start = "import opwright\ndraw = lambda: float(opwright.ops.uniform([1], dtype='float64'))"
    command = [sys.executable, "-c", "\n".join([start, *steps])]
    return ast.literal_eval(subprocess.check_output(command, text=True, timeout=300))


@pytest.mark.parametrize("before", ["", "draw()"])
def test_children_draw_numbers_of_their_own(before):
    assert len(set(draws(before, FORK_TWICE))) == 3


def test_each_worker_of_each_epoch_draws_numbers_of_its_own():
    assert len(set(draws("draw()", LOAD_TWO_EPOCHS))) == 4


def test_a_seed_holds_in_the_children():
    seeded = "opwright.set_seed(7)"
    assert draws(seeded, FORK_TWICE) == draws(seeded, "print([draw()] * 3)")
