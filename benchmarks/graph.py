"""Time to the first picture, beside Netron in the same browser; large models; and the cost of a click.

python -m benchmarks.graph ZOO_FOLDER

Ours is timed from running the cell `oi.explore(path)` until the graph is painted: in a new kernel, and with the package
imported. The floor is a new kernel that only imports the libraries that we need, and shows one button. Netron is timed
from asking its running server for the page. CPU time is that of all processes: browser, servers and kernel.
"""

import contextlib
import io
import statistics
import sys
import time
from pathlib import Path

import netron
import onnx
import psutil

from tests.browser.lab import Lab
from tests.views.graphs import NODES_PER_LAYER, transformer

RUNS = 3
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
FLOOR = "import anywidget, ipywidgets, onnx, pygraphviz; ipywidgets.Button()"
RESET = """
import gc, ipywidgets
from inspector._views.picture.dot import lay_out
ipywidgets.Widget.close_all(); w = None; gc.collect(); lay_out.cache_clear()
"""


def cpu_by_process():
    own, spent = psutil.Process(), {}
    for process in (own, *own.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            spent[process.pid] = sum(process.cpu_times()[:2])
    return spent


def timed(page, action, painted=True):
    """Wall and CPU seconds until what the action led to is on the screen."""
    page.wait_for_timeout(1000)
    before, start = cpu_by_process(), time.perf_counter()
    action()
    if painted:
        page.evaluate(PAINTED)
    wall = time.perf_counter() - start
    return wall, sum(spent - before.get(pid, 0) for pid, spent in cpu_by_process().items())


def medians(measure):
    return [statistics.median(values) for values in zip(*(measure() for _ in range(RUNS)))]


def ours(lab, path):
    lab.show("pass")
    lab.run(RESET)
    return timed(
        lab.page, lambda: lab.show(f"w = oi.explore({str(path)!r}); w").locator(".og-viewer[data-ready]").wait_for()
    )


def in_new_kernel(lab, source, selector):
    lab.show("pass")
    lab.page.evaluate("() => notebook.sessionContext.restartKernel()")
    lab.show("pass")
    return timed(lab.page, lambda: lab.show(source).locator(selector).wait_for())


def theirs(lab, path):
    with contextlib.redirect_stdout(io.StringIO()):
        host, port = netron.start(str(path), address=("127.0.0.1", 0), browse=False)
    page = lab.context.new_page()  # the context blocks Netron's calls to other hosts
    lab.context.add_cookies(
        [{"name": "consent", "value": "1", "url": f"http://{host}:{port}"}]
    )  # or it waits for a click

    def show():
        page.goto(f"http://{host}:{port}", wait_until="commit")
        page.locator("body.default .graph-node").first.wait_for(state="attached", timeout=600_000)

    try:
        return timed(page, show, painted=False)  # its page forbids our script, so its last frames are not counted
    finally:
        page.close()
        netron.stop()


def interactions(lab):
    """On the graph that is showing."""
    viewer = lab.page.locator(".og-viewer[data-ready]")
    name = lab.evaluate("list(w.editor.model.nodes(op='Softmax').index)[-2]")

    def select():
        lab.run(f"w.selected = {name!r}")
        viewer.locator(f'.og-selected[data-node="{name}"]').wait_for()

    def open_group():
        scene = int(viewer.get_attribute("data-ready"))
        viewer.locator(".og-closed").last.dispatch_event("click")
        lab.page.locator(f'.og-viewer[data-ready="{scene + 1}"]').wait_for()

    def search():
        viewer.locator("input[type=search]").fill("op:Softmax")
        viewer.locator(".og-match").first.wait_for()

    return {action.__name__: timed(lab.page, action)[1] for action in (select, open_group, search)}


def main(folder):
    detr = Path(folder) / "detr.legacy.onnx"
    with Lab() as lab:
        paths = {"DETR, 2,182 nodes": detr}
        for nodes in (10_000, 50_000):
            paths[f"transformer, {nodes:,} nodes"] = path = lab.folder / f"{nodes}.onnx"
            onnx.save(transformer(round(nodes / NODES_PER_LAYER)), path)
        print(
            "| viewer | model | first picture, s | CPU s | select, CPU s | open a group | first search |\n"
            + "|---" * 7
            + "|"
        )
        cold = f"import inspector as oi; oi.explore({str(detr)!r})"
        rivals = {
            f"Netron {netron.__version__} | DETR": lambda: theirs(lab, detr),
            "onnx-inspector, new kernel | DETR": lambda: in_new_kernel(lab, cold, ".og-viewer[data-ready]"),
            "floor, new kernel | none": lambda: in_new_kernel(lab, FLOOR, ".widget-button"),
        }
        rounds = [[measure() for measure in rivals.values()] for _ in range(RUNS)]  # in turns, to share any load
        for label, runs in zip(rivals, zip(*rounds)):
            wall, cpu = map(statistics.median, zip(*runs))
            print(f"| {label} | {wall:.2f} | {cpu:.2f} | | | |", flush=True)
        lab.run("import inspector as oi; oi.explore")
        for label, path in paths.items():
            wall, cpu = medians(lambda path=path: ours(lab, path))
            costs = " | ".join(f"{cost:.2f}" for cost in interactions(lab).values())
            print(f"| onnx-inspector | {label} | {wall:.2f} | {cpu:.2f} | {costs} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
