"""Settings for all tests."""

import gc
import os
import sys
from importlib.metadata import version

import pytest
from hypothesis import HealthCheck, settings
from packaging.version import Version

# The tests' models are tiny, and several workers share the cores. This must precede importing numpy or torch.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests import onnxruntime themselves

# The same examples on every run, however busy the machine is.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")

# Windows has no named pipes among its files. Its symbolic links need a privilege, and Wine only pretends to make them.
if sys.platform == "win32":

    def no_link(source, link, *args, **options):
        if not str(link).endswith("current"):  # pytest's own link to the latest temporary folder
            pytest.skip("needs symbolic links")

    os.symlink, os.mkfifo = no_link, lambda path: pytest.skip("needs named pipes")


@pytest.hookimpl(wrapper=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """A file's quick tests stay on one worker, so that its fixtures are built once. So do all that need the browser."""
    for item in items:
        if "running_lab" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.browser)
            item.add_marker(pytest.mark.xdist_group("browser"))
        elif not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))
    return (yield)


def pytest_collection_finish():
    """PyTorch and transformers are a million objects, which each full garbage collection would walk again."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    """`@pytest.mark.needs(torch="2.6", reason="...")` skips a test where a package is older than that."""
    for mark in item.iter_markers("needs"):
        wanted = dict(mark.kwargs)
        reason = wanted.pop("reason")
        for package, least in wanted.items():
            if Version(version(package)).release < Version(least).release:
                pytest.skip(f"needs {package} {least}: {reason}")
