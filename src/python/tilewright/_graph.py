"""Work that is recorded once and replayed."""

import contextlib
import gc
from collections.abc import Callable, Iterator

from ._arguments import instance
from ._context import Context, pointer
from ._library import Closable, Error, Handle, function


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Other libraries' garbage may own device memory, and the way they free it may end a capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Graph(Closable):
    """What `enqueue` puts on a stream other than 0, recorded and not run. It keeps none of that work's memory alive."""

    def __init__(self, context: Context, stream: int, enqueue: Callable[[], object]) -> None:
        where = instance(context, "context", Context)._open("context"), pointer(stream, "stream")
        with _no_collection():
            function("tw_graph_begin")(*where)
            try:
                enqueue()
            except BaseException:
                with contextlib.suppress(Error):  # The stream has to leave its capture, and the first failure matters.
                    Handle.create("tw_graph_end", "graph", *where)
                raise
            self._handle = Handle.create("tw_graph_end", "graph", *where)

    def launch(self, stream: int = 0) -> None:
        function("tw_graph_launch")(self._open("graph"), pointer(stream, "stream"))
