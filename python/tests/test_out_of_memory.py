"""A call for which memory runs out raises, and says so."""

import subprocess
import sys

import pytest

PROGRAM = """
import pickle, resource, sys
import numpy as np, opwright

x = np.zeros(1 << 26, "float32")
many = [0] * (1 << 23)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (int(sys.argv[2]) << 20),) * 2)
try:
    eval(sys.argv[1])
except (opwright.Error, MemoryError) as error:
    print(repr(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    ("call", "megabytes", "expected"),
    [
        ("pickle.dumps(opwright.from_dlpack(x))", 100, "pickle: out of memory"),
        ("pickle.dumps(opwright.from_dlpack(x))", 350, "MemoryError"),
        ("opwright.from_dlpack(x).with_lod([many])", 30, "MemoryError"),
        ("opwright.from_dlpack(x).with_lod([many])", 100, "`levels`: out of memory"),
        (
            "(lambda f: opwright.gradients(lambda _: f(x[::4]), [x[::2]]))(opwright.ops.sum)",
            200,
            "out of memory",
        ),
    ],
)
def test_a_refused_request_is_an_error(call, megabytes, expected):
    command = [sys.executable, "-c", PROGRAM, call, str(megabytes)]
    ended = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert expected in ended.stdout
