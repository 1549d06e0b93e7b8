import time
from concurrent.futures import ThreadPoolExecutor

from ai_foundations.utils.interpreter import parse_python


class Garbage:
    """Lets another thread run when it is collected, as a closing file does."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(0.001)


def statements_parsed(depth):
    if depth:
        return statements_parsed(depth - 1)
    Garbage()
    return len(parse_python("x = [1, f(2)]\n" * 300).body)


def test_threads_can_parse_at_the_same_time():
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(statements_parsed, range(60))) == {300}
