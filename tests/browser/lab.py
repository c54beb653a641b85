"""Real JupyterLab in headless Chromium, for tests, benchmarks and screenshots.

with Lab() as lab:
    output = lab.show("import inspector as oi; oi.explore('net.onnx')")
    lab.screenshot(output, "workbench.png")
"""

import ast
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
PREFIX = "/user/someone/"
TIMEOUT = 90  # seconds; generous, since it only matters when something is wrong or the machine is busy
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}
OUTSIDE = re.compile(r"^(https?|wss?)://(?!127\.0\.0\.1[:/])")

OPEN_NOTEBOOK = """async ([path, withKernel]) => {
    const kernelPreference = withKernel ? {} : {shouldStart: false, canStart: false};
    const panel = await jupyterapp.commands.execute("docmanager:open", {path, kernelPreference});
    await panel.context.ready;
    await panel.sessionContext.ready;
    if (withKernel) await panel.sessionContext.session.kernel.info;
    window.notebook = panel;
}"""
RUN_CELL = """async ([source, clear]) => {
    const shared = notebook.content.model.sharedModel;
    const before = shared.cells.length;
    shared.addCell({cell_type: "code", source, metadata: {trusted: true}});
    if (clear) shared.deleteCellRange(0, before);
    const index = shared.cells.length - 1;
    jupyterapp.shell.activateById(notebook.id);
    notebook.content.activeCellIndex = index;
    await notebook.content.scrollToItem(index, "start");
    await jupyterapp.commands.execute("notebook:run-cell");
    const cell = notebook.content.widgets[index];
    cell.node.dataset.testCell = cell.model.id;
    return [cell.model.id, cell.model.outputs.toJSON().filter((output) => output.output_type === "error")];
}"""
EXECUTE = """async ([code, expression]) => {
    const request = {code, silent: true, user_expressions: expression ? {value: expression} : {}};
    return (await notebook.sessionContext.session.kernel.requestExecute(request).done).content;
}"""


def find_chromium():
    """The browser that ONNX_INSPECTOR_CHROMIUM names, or one on PATH, or None."""
    setting = os.environ.get("ONNX_INSPECTOR_CHROMIUM")
    names = [setting] if setting else ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"]
    return next(filter(None, map(shutil.which, names)), None)


def _raise_from_kernel(error):
    raise AssertionError("The kernel raised:\n" + re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(error["traceback"])))


class Lab:
    """One server, one page and one notebook, whose kernel lives as long as the `with` block."""

    def __init__(self, width=1280, height=1000):
        self._viewport = {"width": width, "height": height}
        self.outside_requests = []  # what the page asked of other hosts; each was blocked
        self.page_errors = []  # uncaught exceptions, and any dialog that a script opened

    def __enter__(self):
        with ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-")))
            self.folder = home / "notebooks"  # the kernel's working directory
            self.folder.mkdir()
            self._start_server(home, stack)
            self._start_browser(stack)
            self._await_server(home)
            self.page.goto(self.url)
            self.page.wait_for_function("window.jupyterapp !== undefined")
            self.page.evaluate("async () => { await jupyterapp.restored; }")
            self.open_notebook("test.ipynb")
            self._await_splash()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def _start_server(self, home, stack):
        for name, values in SETTINGS.items():
            path = home / "settings" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        token = secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{self._port}{PREFIX}lab?token={token}"
        config = {
            "ServerApp": {
                "ip": "127.0.0.1",
                "port": self._port,
                "port_retries": 0,
                "base_url": PREFIX,
                "root_dir": str(self.folder),
                "allow_root": True,
                "jpserver_extensions": {"jupyter_lsp": False, "jupyter_server_terminals": False},
            },
            "IdentityProvider": {"token": token},
            "LabApp": {
                "open_browser": False,
                "expose_app_in_browser": True,
                "news_url": None,
                "extension_manager": "readonly",
                "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
            },
        }
        (home / "config").mkdir()
        (home / "config" / "jupyter_server_config.json").write_text(json.dumps(config))
        folders = {
            "JUPYTER_CONFIG_DIR": "config",
            "JUPYTER_DATA_DIR": "data",
            "JUPYTER_RUNTIME_DIR": "runtime",
            "JUPYTERLAB_SETTINGS_DIR": "settings",
            "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
            "IPYTHONDIR": "ipython",
        }
        environment = os.environ | {name: str(home / folder) for name, folder in folders.items()}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        log = stack.enter_context((home / "server.log").open("w"))
        command = [sys.executable, "-m", "jupyterlab"]
        self._server = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        stack.callback(self._stop_server)

    def _await_server(self, home):
        deadline = time.monotonic() + TIMEOUT
        while self._server.poll() is None and time.monotonic() < deadline:
            if "is running at" in (home / "server.log").read_text():
                return
            time.sleep(0.1)
        raise RuntimeError(f"JupyterLab did not start:\n{(home / 'server.log').read_text()}")

    def _stop_server(self):
        if self._server.poll() is None:
            started = psutil.Process(self._server.pid).children(recursive=True)
            self._server.terminate()
            for process in psutil.wait_procs([psutil.Process(self._server.pid), *started], timeout=5)[1]:
                process.kill()
        self._server.wait()

    def _start_browser(self, stack):
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        self.browser = stack.enter_context(sync_playwright()).chromium.launch(
            executable_path=find_chromium(), args=flags
        )
        stack.callback(self.browser.close)
        self.context = self.browser.new_context(viewport=self._viewport, locale="en-US")
        self.context.set_default_timeout(TIMEOUT * 1000)
        expect.set_options(timeout=TIMEOUT * 1000 / 2)
        self.context.route(OUTSIDE, self._block)
        self.page = self.context.new_page()
        self.page.on("pageerror", lambda error: self.page_errors.append(error.stack or error.message))
        self.page.on("dialog", self._refuse_dialog)

    def _block(self, route):
        self.outside_requests.append(route.request.url)
        route.abort()

    def _refuse_dialog(self, dialog):
        self.page_errors.append(f"a script opened a dialog: {dialog.message}")
        dialog.dismiss()

    def _await_splash(self):
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def open_notebook(self, name, kernel=True):
        """Bring this notebook of `folder` to the front, making it if need be. The other methods then work on it."""
        if not (self.folder / name).exists():
            metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            empty = {"cells": [], "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
            (self.folder / name).write_text(json.dumps(empty))
        self.page.evaluate(OPEN_NOTEBOOK, [name, kernel])

    def save_notebook(self):
        return self.folder / self.page.evaluate("async () => (await notebook.context.save(), notebook.context.path)")

    def show(self, source, clear=True):
        """Run the source in a cell, in place of all others or after them. Returns a Locator of its output."""
        cell, errors = self.page.evaluate(RUN_CELL, [source.strip(), clear])
        if errors:
            _raise_from_kernel(errors[0])
        return self.page.locator(f'[data-test-cell="{cell}"] .jp-OutputArea').first

    def run(self, code):
        """Run code in the kernel, outside any cell."""
        reply = self.page.evaluate(EXECUTE, [code, None])
        if reply["status"] != "ok":
            _raise_from_kernel(reply)

    def evaluate(self, expression):
        """The value in the kernel of an expression whose repr is a Python literal."""
        value = self.page.evaluate(EXECUTE, ["", f"repr({expression})"])["user_expressions"]["value"]
        if value["status"] != "ok":
            _raise_from_kernel(value)
        return ast.literal_eval(ast.literal_eval(value["data"]["text/plain"]))

    def wait_for(self, expression, expected=True):
        """Wait until the expression has this value in the kernel. A click reaches Python a moment after it is made."""
        deadline = time.monotonic() + TIMEOUT / 2
        while (value := self.evaluate(expression)) != expected:
            assert time.monotonic() < deadline, f"{expression} is {value!r}, not {expected!r}"
            self.page.wait_for_timeout(50)

    def set_theme(self, theme):
        """Switch to "light" or "dark"."""
        name = f"JupyterLab {theme.title()}"
        self.page.evaluate("(theme) => jupyterapp.commands.execute('apputils:change-theme', {theme})", name)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", name)
        self._await_splash()

    def screenshot(self, locator, path):
        """A picture of the whole element, even if it is taller than the window."""
        height = max(self._viewport["height"], int(locator.bounding_box()["height"]) + 300)
        self.page.set_viewport_size({**self._viewport, "height": height})
        self.page.wait_for_timeout(300)
        locator.screenshot(path=path, animations="disabled")
        self.page.set_viewport_size(self._viewport)
