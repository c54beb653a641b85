"""All browser tests share one JupyterLab, one Chromium and one kernel."""

import os

import pytest

from tests.browser.lab import Lab, find_chromium


@pytest.fixture(scope="session")
def running_lab():
    if find_chromium() is None:
        reason = "Chromium was not found: put it on PATH, or set ONNX_INSPECTOR_CHROMIUM to it"
        if os.environ.get("ONNX_INSPECTOR_REQUIRE_BROWSER") == "1":
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    with Lab() as lab:
        yield lab


# On a busy machine, anywidget throws the first where a script takes two seconds to load, and JupyterLab the second
# where it makes a cell's editor twice. The widget and the cell still appear.
NOT_OURS = ("Failed to initialize model", "CodeMirrorEditor already set")


@pytest.fixture
def lab(running_lab):
    """The shared JupyterLab. A test fails if the page asks another host for anything, or a script throws."""
    running_lab.outside_requests.clear()
    running_lab.page_errors.clear()
    yield running_lab
    assert running_lab.outside_requests == []
    assert [error for error in running_lab.page_errors if not any(map(error.__contains__, NOT_OURS))] == []


@pytest.fixture
def offline_page(lab):
    """For a report, opened as a file with no network."""
    context = lab.browser.new_context(offline=True)
    page, trouble = context.new_page(), []
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    yield page
    context.close()
    assert trouble == []
