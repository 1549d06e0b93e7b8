"""A virtual GPU that is open in the background, and steps aside whenever another one opens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from threading import get_ident

_Opener = Callable[[], AbstractContextManager[object]]

# By thread, since PyTorch's modes belong to the thread that entered them.
_open: dict[int, tuple[_Opener, ExitStack]] = {}


def _start(opener: _Opener, stack: ExitStack) -> None:
    stack.enter_context(opener())
    _open[get_ident()] = opener, stack


@contextmanager
def kept_open(opener: _Opener) -> Iterator[None]:
    """Keeps what `opener` gives open in the block, and opens it anew after each pause."""
    with paused(), ExitStack() as stack:
        _start(opener, stack)
        try:
            yield
        finally:
            _open.pop(get_ident(), None)


@contextmanager
def paused() -> Iterator[None]:
    """Closes the GPU in the background, if there is one, until the end of the block."""
    if (current := _open.pop(get_ident(), None)) is None:
        yield
        return
    opener, stack = current
    stack.close()
    try:
        yield
    finally:
        _start(opener, stack)
