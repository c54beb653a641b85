"""The examples in the manual run, and its links lead somewhere."""

import re
import shutil
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import unquote

import matplotlib.pyplot as plt
import nbformat
import pytest
import torch
from torch import nn

from tests.docs import problems

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.DOTALL | re.MULTILINE)


def page_id(path):
    return path.relative_to(ROOT).as_posix()


def examples(page):
    """The ```python blocks, padded so that a traceback has the page's line numbers. ```py marks one not to run."""
    text = page.read_text(encoding="utf-8")
    for block in FENCE.finditer(text):
        if block["language"] == "python":
            code = re.sub(f"(?m)^{block['indent']}", "", block["code"])
            yield "\n" * text.count("\n", 0, block.start("code")) + code


def prose(page):
    if page.suffix == ".ipynb":
        text = "\n".join(cell.source for cell in nbformat.read(page, 4).cells if cell.cell_type == "markdown")
    else:
        text = page.read_text(encoding="utf-8")
    return FENCE.sub("", text)


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    links = re.findall(r"""(?:\]\(|\b(?:src|href)=["']|^\[[^]]+\]: )([^)\s"']+)""", text, re.MULTILINE)
    for link in links:
        if not re.match(r"\w+:", link):
            file, _, anchor = unquote(link).partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
                yield link


class Net(nn.Module):
    """What the pages call `module`, and `net.onnx` is the export of."""

    def __init__(self):
        super().__init__()
        self.conv, self.up, self.head = nn.Conv2d(3, 8, 3, padding=1), nn.Upsample(scale_factor=2), nn.Conv2d(8, 4, 1)

    def forward(self, image):
        return self.head(self.up(self.conv(image).relu())).mean((2, 3)).softmax(1)


def module_and_inputs():
    torch.manual_seed(0)
    return {"module": Net().eval(), "inputs": torch.randn(2, 3, 16, 16)}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path, given = tmp_path_factory.mktemp("export") / "net.onnx", module_and_inputs()
    names = {"input_names": ["image"], "output_names": ["logits"]}
    axes = {"image": {0: "batch"}, "logits": {0: "batch"}}
    torch.onnx.export(given["module"], (given["inputs"],), path, **names, dynamic_axes=axes, dynamo=False)
    return path


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of the legacy exporter
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=page_id)
def test_the_examples_run_from_top_to_bottom(page, exported, tmp_path, monkeypatch, request):
    shutil.copy(exported, tmp_path)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    variables = {"__name__": "example", **module_and_inputs()}
    situation = getattr(problems, page.stem.replace("-", "_")) if page.parent.name == "problems" else nullcontext
    with situation(variables):
        for code in examples(page):
            exec(compile(code, page, "exec"), variables)


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("notebooks/*.ipynb"))], ids=page_id)
def test_links_and_images_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## `oi.load`, at last\n[a](#oiload-at-last) [b](page.md#other) ![c](gone.png) [d](https://example.org)\n"
        '<img src="lost.png"> `[e](code)`\n```python\nf = table[0](call)\n```\n'
    )
    assert list(broken_links(page)) == ["page.md#other", "gone.png", "lost.png"]
    assert list(examples(page)) == ["\n\n\n\nf = table[0](call)\n"]
