"""A producer of DLPack capsules that says whatever a test wants."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p

Deleter = ctypes.CFUNCTYPE(None, c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
# A tensor may outlive a test's own reference to its lender.
LENDERS = []


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("context", c_void_p),
        ("deleter", Deleter),
    )


class Lender:
    """Lends signed integers, as a library from before DLPack 1.0 does."""

    def __init__(self, data, shape, strides=None, byte_offset=0, bits=64, device=(1, 0)):
        LENDERS.append(self)
        self.device, self.deletions = device, 0
        shape, strides = (it and (c_int64 * len(it))(*it) for it in (shape, strides))
        self.managed = ManagedTensor(
            data,
            device,
            len(shape),
            0,
            bits,
            1,
            shape,
            strides,
            byte_offset,
            None,
            Deleter(self.delete),
        )

    def delete(self, _):
        self.deletions += 1

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None):
        return new_capsule(ctypes.addressof(self.managed), b"dltensor", None)
