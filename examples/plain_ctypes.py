"""A 4-bit layer on the CPU with ctypes alone. Usage: python plain_ctypes.py path/to/libtilewright.so

Each struct ends after the last field that is set: the library reads a shorter one as if the rest were zero.
"""

import ctypes as c
import sys
from typing import Any

library = c.CDLL(sys.argv[1])


def call(name: str, *arguments: Any) -> None:
    error = c.create_string_buffer(2048)
    if library[name](*arguments, error) != 0:
        raise RuntimeError(error.value.decode())


def struct(*values: Any) -> Any:
    class Struct(c.Structure):
        _fields_ = tuple((f"field{i}", type(value)) for i, value in enumerate(values))

    return c.pointer(Struct(*values))


def sized(*values: Any) -> Any:
    """After `struct_size` and `flags`."""
    pointer = struct(c.c_uint32(), c.c_uint32(), *values)
    pointer.contents.field0 = c.sizeof(pointer.contents)
    return pointer


CPU, NULL = (c.c_int32 * 2)(1, 0), c.c_void_p()


def tensor(values: Any, *shape: int) -> Any:
    code, bits = (2, 32) if values._type_ is c.c_float else (1, 8)  # TW_TYPE_FLOAT, TW_TYPE_UINT
    dtype = c.c_uint8(code), c.c_uint8(bits), c.c_uint16(1)
    extents = c.pointer((c.c_int64 * len(shape))(*shape))
    return struct(c.pointer(values), CPU, c.c_int32(len(shape)), *dtype, extents, NULL, c.c_uint64())


# Two rows of 32 weights: 0.5 x (12 - 8), and 0.25 x (0 - 8).
codes = tensor((c.c_uint8 * 64)(*[12] * 32), 2, 32)
scales = tensor((c.c_float * 2)(0.5, 0.25), 2, 1)
context, weight, plan = c.c_void_p(), c.c_void_p(), c.c_void_p()
call("tw_context_create", sized(CPU), c.byref(context))
source = sized(c.c_int32(1), c.c_int32(), c.c_int64(2), c.c_int64(32), c.c_int64(32), codes, scales)  # TW_FORMAT_CODES
call("tw_weight_create", context, sized(c.pointer(source), c.c_int64(1)), c.byref(weight))

y = (c.c_float * 2)()
tensors = sized(tensor((c.c_float * 32)(*[1.0] * 32), 1, 32), weight, NULL, tensor(y, 1, 2))
call("tw_linear_plan", context, None, tensors, c.byref(plan))
info = sized(c.c_int64(), c.c_int64(), c.c_uint64())
call("tw_plan_get_info", plan, info)
workspace = c.create_string_buffer(info.contents.field4)
call("tw_linear_run", plan, tensors, sized(NULL, c.pointer(workspace), c.c_uint64(len(workspace))))
print(list(y))

library.tw_plan_destroy(plan)
library.tw_weight_destroy(weight)
library.tw_context_destroy(context)
