"""The examples of the docs."""

import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["python.md", "pytorch.md"])
def test_the_page_runs(name):
    page = (Path(__file__).parents[2] / "docs" / name).read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})  # noqa: S102
