"""What every test shares."""

import os

import pytest

# Accelerators round matrix products more coarsely than the comparisons allow.
os.environ.setdefault("JAX_PLATFORMS", "cpu")

pytest.register_assert_rewrite("oracle")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked `long`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
