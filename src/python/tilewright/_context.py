"""Devices and their plugins."""

import ctypes
import logging
import os
from typing import Any

from . import abi
from ._arguments import instance, integer
from ._library import Closable, Handle, function, info
from ._tensor import device_fields, device_name

_LEVELS = {abi.LOG_DEBUG: logging.DEBUG, abi.LOG_INFO: logging.INFO}


def _log(_user_data: int, level: int, message: bytes) -> None:
    logging.getLogger("tilewright").log(_LEVELS.get(level, logging.WARNING), "%s", message.decode(errors="replace"))


_LOG_CALLBACK = abi.LogCallback(_log)


def devices() -> dict[str, abi.DeviceInfo]:
    """The CPU and every GPU, by name. Without a driver there is no GPU; a driver that does not work raises `Error`."""
    count = ctypes.c_int32()
    function("tw_device_count")(abi.DEVICE_CUDA, ctypes.byref(count))
    names = ["cpu", *(f"cuda:{number}" for number in range(count.value))]
    return {
        name: info("tw_device_get_info", abi.DeviceInfo, ctypes.byref(abi.Device(*device_fields(name))))
        for name in names
    }


class Context(Closable):
    """A device and its plugin. The functions that take arrays keep one for each device themselves.

    Warnings go to the logger "tilewright", unless TW_LOG sends messages to standard error.
    """

    def __init__(self, device: Any = "cpu", *, plugin: str | None = None, threads: int = 0) -> None:
        self.device = device_name(device)
        attrs = abi.ContextAttrs(
            flags=abi.CONTEXT_CPU_STREAMS,
            device=abi.Device(*device_fields(self.device)),
            plugin=None if plugin is None else instance(plugin, "plugin", str).encode(),
            threads=integer(threads, "threads", 0, 2**31 - 1),
        )
        if not os.environ.get("TW_LOG"):
            attrs.log_callback = _LOG_CALLBACK
        self._handle = Handle.create("tw_context_create", "context", ctypes.byref(attrs))
        self.plugin: str = info("tw_context_get_info", abi.ContextInfo, self._handle).plugin.decode()

    def allocate(self, size: int) -> int:
        """The address of memory on the device, which lives until `free`."""
        return self._allocate("tw_memory_allocate", size)

    def free(self, address: int) -> None:
        self._call("tw_memory_free", pointer(address, "address"))

    def allocate_host(self, size: int) -> int:
        """The address of pinned host memory, which lives until `free_host`."""
        return self._allocate("tw_host_allocate", size)

    def free_host(self, address: int) -> None:
        self._call("tw_host_free", pointer(address, "address"))

    def fill(self, destination: int, pattern: bytes, size: int, stream: int = 0) -> None:
        """Enqueues filling `size` bytes of the device's memory with a pattern of 1, 2 or 4 bytes."""
        sizes = ctypes.c_uint64(len(instance(pattern, "pattern", bytes))), ctypes.c_uint64(integer(size, "size", 0))
        self._call("tw_memory_fill", pointer(destination, "destination"), pattern, *sizes, pointer(stream, "stream"))

    def copy(self, destination: int, source: int, size: int, stream: int = 0) -> None:
        """Enqueues a copy between any two of host and device memory."""
        pointers = pointer(destination, "destination"), pointer(source, "source")
        self._call("tw_memory_copy", *pointers, ctypes.c_uint64(integer(size, "size", 0)), pointer(stream, "stream"))

    def create_stream(self) -> int:
        """One that a `Graph` can capture, on the CPU too."""
        stream = ctypes.c_void_p()
        self._call("tw_stream_create", ctypes.byref(stream))
        return stream.value or 0

    def synchronize(self, stream: int = 0) -> None:
        self._call("tw_stream_synchronize", pointer(stream, "stream"))

    def destroy_stream(self, stream: int) -> None:
        self._call("tw_stream_destroy", pointer(stream, "stream"))

    def _allocate(self, name: str, size: int) -> int:
        address = ctypes.c_void_p()
        self._call(name, ctypes.c_uint64(integer(size, "size", 0)), ctypes.byref(address))
        return address.value or 0

    def _call(self, name: str, *arguments: Any) -> None:
        function(name)(self._open("context"), *arguments)


def pointer(address: int, name: str) -> ctypes.c_void_p:
    return ctypes.c_void_p(integer(address, name, 0, 2**64 - 1))


_SHARED: dict[str, Context] = {}


def shared_context(device: str) -> Context:
    return _SHARED.get(device) or _SHARED.setdefault(device, Context(device))
