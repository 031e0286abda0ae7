"""The examples of the docs."""

import re
from pathlib import Path


def test_the_page_on_python_runs():
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})  # noqa: S102
