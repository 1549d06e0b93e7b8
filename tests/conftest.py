import importlib.util
import os
import shutil
import signal

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # A shell starts a background job with Ctrl+C ignored, and our children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "needs(*names): modules or programs that the test needs")


def pytest_runtest_setup(item):
    """Skips a test whose module or program is missing. In CI that is a failure."""
    for marker in item.iter_markers("needs"):
        for name in marker.args:
            if not (shutil.which(name) or importlib.util.find_spec(name)):
                stop = pytest.fail if os.environ.get("CI") else pytest.skip
                stop(f"{name} is not installed")
