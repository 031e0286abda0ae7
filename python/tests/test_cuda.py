"""Another library's GPU memory. `OPWRIGHT_GPU` vouches for a driver, or its stand-in."""

import ctypes
import os
import pickle
import shutil
import subprocess
import sys
from ctypes import byref, c_void_p
from pathlib import Path

import numpy as np
import opwright
import pytest
from opwright import ops


@pytest.fixture
def driver():
    """Calls the driver as another library would, in the context that all share."""
    assert os.environ["OPWRIGHT_GPU"] == "cuda:0"
    library, context = ctypes.CDLL("libcuda.so.1"), c_void_p()

    def call(name, *arguments):
        assert getattr(library, name)(*arguments) == 0, name

    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)
    return call


@pytest.mark.driver
def test_a_result_passes_to_another_library_and_back(driver):
    class Other:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    tensor = ops.square(opwright.from_dlpack(np.arange(3.0)).to("cuda:0"))
    assert tensor.__dlpack_device__() == (2, 0)
    again = opwright.from_dlpack(Other(tensor))
    assert np.asarray(ops.add_(again, again).to("cpu")).tolist() == [0, 2, 8]
    assert np.asarray(tensor.to("cpu")).tolist() == [0, 2, 8]


@pytest.mark.driver
def test_operators_and_copies_work_on_the_gpu(driver):
    tensor = target = opwright.from_dlpack(np.arange(3.0)).to("cuda:0")
    target -= ops.pow(tensor, 2) * (tensor == 2)
    for it in (tensor, pickle.loads(pickle.dumps(tensor))):
        assert it.place == "cuda:0"
        assert np.from_dlpack(it, device="cpu").tolist() == [0, 1, -2]


@pytest.mark.driver
def test_a_parameter_on_the_gpu_is_known_by_its_bytes(driver):
    parameter = opwright.from_dlpack(np.array([1.0, 3.0])).to("cuda:0")
    alias = opwright.from_dlpack(parameter.__dlpack__())
    _, [gradient] = opwright.gradients(lambda _: ops.sum(alias * alias), [parameter])
    assert np.asarray(gradient.to("cpu")).tolist() == [2, 6]


@pytest.mark.stand_ins
def test_a_wheel_comes_before_the_library_path(tmp_path):
    wheel = tmp_path / "nvidia/cudnn/lib"
    shutil.copytree(Path(os.environ["OPWRIGHT_STAND_INS"], "cudnn"), wheel)
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
import numpy as np, opwright
x = opwright.from_dlpack(np.full((1, 1, 3, 3), 1, np.float32)).to("cuda:0")
assert float(opwright.ops.conv2d(x, x)) == 9
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "libcudnn.so" in line}})
"""
    variables = {name: value for name, value in os.environ.items() if name != "OPWRIGHT_LIBCUDNN"}
    loaded = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert loaded.split() == [str(wheel / "libcudnn.so.9")]
