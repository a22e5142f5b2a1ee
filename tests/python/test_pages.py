import json
import re
import subprocess
from html import unescape

import fractile
import pytest
from models import model, node, normal
from networks import normalising_stack, residual_network, save_feeds

HOSTILE = '</script><img src=x onerror="document.title=1"><!--'


@pytest.fixture
def browse(tmp_path):
    """Opens a page in headless Chromium, and gives the value of a script that runs after the page's own."""

    def evaluate(page, script):
        probe = f"<script>document.body.dataset.answer = JSON.stringify((() => {{{script}}})())</script>"
        (tmp_path / "page.html").write_text(page + probe)
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
        words = ["chromium", *flags, f"--user-data-dir={tmp_path}/profile", (tmp_path / "page.html").as_uri()]
        dom = subprocess.run(words, capture_output=True, text=True, check=True, timeout=300).stdout
        return json.loads(unescape(re.search(r'data-answer="([^"]*)"', dom)[1]))

    return evaluate


NAMES = (
    "const names = () => [...$('tbody').rows].map((row) => (row.querySelector('summary') ?? row.cells[1]).textContent);"
)


def test_a_comparison_draws_its_charts_and_sorts_and_searches(browse, command, tmp_path):
    (tmp_path / "m.onnx").write_bytes(normalising_stack())
    feeds = save_feeds(tmp_path, {"x": normal(4, 48)})
    command("compare", tmp_path / "m.onnx", *feeds, "--precision", "fp16", "--html", tmp_path / "c.html", status=1)
    script = """
        const charts = [...document.querySelectorAll("svg")].map((svg) => svg.querySelectorAll(".hit").length);
        [...document.querySelectorAll("th")].find((header) => header.textContent === "Added").click();
        const first = names()[0];
        $("input").value = "COS";
        $("input").dispatchEvent(new Event("input"));
        return [$("h1").textContent, charts, first, names().sort()];"""
    title, charts, first, found = browse((tmp_path / "c.html").read_text(), NAMES + script)
    assert (title, charts, first) == ("Culprit: layer1/square", [19, 19, 19], "layer1/square")
    assert found == ["layer0/act", "layer1/act", "layer2/act"]


def test_an_explanation_lists_each_step(browse):
    session = fractile.Session(residual_network())
    expected = [each["name"] for each in session.explain("json")["nodes"]]
    assert browse(session.explain("html"), NAMES + "return [names(), document.querySelectorAll('svg').length]") == [
        expected,
        2,
    ]


def test_a_name_stays_text(browse):
    session = fractile.Session(model([node("Neg", "x", "y", name=HOSTILE)], {"x": normal(3)}, "y"))
    assert browse(session.explain("html"), NAMES + "return [names(), document.images.length]") == [[HOSTILE], 0]
