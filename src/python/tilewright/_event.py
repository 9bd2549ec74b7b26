"""Points in a stream's work."""

import ctypes

from ._arguments import instance
from ._context import Context, pointer
from ._library import Closable, Handle, function


class Event(Closable):
    """A point that the host or another stream can wait for. It is done until it is first recorded."""

    def __init__(self, context: Context) -> None:
        self._handle = Handle.create("tw_event_create", "event", instance(context, "context", Context)._open("context"))

    def record(self, stream: int = 0) -> None:
        """Moves it to the end of the work queued on the stream so far."""
        function("tw_event_record")(self._open("event"), pointer(stream, "stream"))

    def wait(self, stream: int = 0) -> None:
        """Makes the stream's later work wait for it, without blocking."""
        function("tw_event_wait")(self._open("event"), pointer(stream, "stream"))

    def done(self) -> bool:
        done = ctypes.c_int32()
        function("tw_event_query")(self._open("event"), ctypes.byref(done))
        return bool(done.value)

    def synchronize(self) -> None:
        function("tw_event_synchronize")(self._open("event"))

    def seconds_since(self, start: "Event") -> float:
        """Blocks until both are done."""
        seconds = ctypes.c_double()
        events = instance(start, "start", Event)._open("start"), self._open("event")
        function("tw_event_elapsed")(*events, ctypes.byref(seconds))
        return seconds.value
