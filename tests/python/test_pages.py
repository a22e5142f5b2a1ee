import json
import math
import re
import subprocess
import sys
from html import unescape

import fractile
import numpy as np
import pytest
from models import model, node, normal
from networks import normalising_stack, residual_network, save_feeds

HOSTILE = '</script><img src=x onerror="document.title=1"><!--'

# It runs after the page's own script, and notes what any page may get wrong.
PROBE = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const names = () => [...$("tbody").rows].map((row) => (row.querySelector("summary") ?? row.cells[1]).textContent);
const sortBy = (title) => all("th").find((header) => header.textContent === title).click();
const about = Object.fromEntries(all("dt").map((term) => [term.textContent, term.nextSibling.textContent]));
const answer = (() => { SCRIPT })();
const faults = [...$("body").innerText.match(/undefined|null|Infinity|\\[object/g) ?? [], ...all("img").map(String)];
for (const width of ["auto", "340px"]) {
  document.body.style.width = width;
  dispatchEvent(new Event("resize"));
  if (document.body.scrollWidth > document.body.clientWidth) faults.push(`it overflows at the width ${width}`);
  for (const shape of all("svg *")) {
    const [box, svg] = [shape.getBoundingClientRect(), shape.ownerSVGElement.getBoundingClientRect()];
    const out = Math.max(svg.left - box.left, svg.top - box.top, box.right - svg.right, box.bottom - svg.bottom);
    if (/NaN|Infinity|undefined/.test(shape.outerHTML) || (box.width > 0 && out > 12)) faults.push(shape.outerHTML);
  }
}
document.body.dataset.answer = JSON.stringify([answer, faults]);
</script>"""


@pytest.fixture
def browse(tmp_path):
    """Opens a page in headless Chromium, checks it at two widths, and gives the value of a script."""

    def evaluate(page, script, *more_flags):
        (tmp_path / "page.html").write_text(page + PROBE.replace("SCRIPT", script))
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
        flags += [*more_flags, "--enable-logging=stderr", f"--user-data-dir={tmp_path}/profile"]
        words = ["chromium", *flags, (tmp_path / "page.html").as_uri()]
        done = subprocess.run(words, capture_output=True, text=True, check=True, timeout=300)
        assert [line for line in done.stderr.splitlines() if ":CONSOLE" in line] == []
        answer, faults = json.loads(unescape(re.search(r'data-answer="([^"]*)"', done.stdout)[1]))
        assert faults == []
        return answer

    return evaluate


def test_a_comparison_draws_its_charts_and_sorts_and_searches(browse, command, tmp_path):
    (tmp_path / "m.onnx").write_bytes(normalising_stack())
    feeds = save_feeds(tmp_path, {"x": normal(4, 48)})
    command("compare", tmp_path / "m.onnx", *feeds, "--precision", "fp16", "--html", tmp_path / "c.html", status=1)
    script = """
        const bars = all("svg").map((svg) => svg.querySelectorAll(".hit").length);
        sortBy("Added");
        const first = names()[0];
        $("input").value = "COS";
        $("input").dispatchEvent(new Event("input"));
        return [$("h1").textContent, bars, first, names().sort(), about];"""
    title, charts, first, found, about = browse((tmp_path / "c.html").read_text(), script)
    assert (title, charts, first) == ("Culprit: layer1/square", [19, 19, 19], "layer1/square")
    assert found == ["layer0/act", "layer1/act", "layer2/act"]
    assert (about["Model"], about["Inputs"]) == (str(tmp_path / "m.onnx"), "x f32[4,48]")
    assert about["Precision"].startswith("fp16")


def test_a_comparison_names_both_models_and_keeps_names_as_text(browse, tmp_path):
    paths = [tmp_path / f"<img src={name}>.onnx" for name in "ab"]
    for path, op in zip(paths, ("Neg", "Abs"), strict=True):
        path.write_bytes(model([node(op, "x", "y", name=HOSTILE)], {"x": normal(30)}, "y"))
    page = fractile.compare(*paths, {"x": normal(30)}).html
    summary, names, about = browse(page, "return [$('#summary').textContent, names(), about]")
    assert f"The first node that differs is {HOSTILE}" in summary
    assert (names, about["Model"], about["Reference"]) == ([HOSTILE], str(paths[0]), f"{paths[1]}, in fp32")


def test_an_explanation_lists_each_step_in_the_dark_too(browse):
    session = fractile.Session(residual_network(), precision="int8", shapes={"x": [1, 3, 32, 32]})
    expected = [each["name"] for each in session.explain("json")["nodes"]]
    script = """
        const { color, backgroundColor } = getComputedStyle(document.body);
        return [names(), all("svg").length, about, [color, backgroundColor].map((rgb) => +rgb.match(/\\d+/))];"""
    names, charts, about, (ink, paper) = browse(
        session.explain("html"), script, "--blink-settings=preferredColorScheme=0"
    )
    assert (names, charts, about["Inputs"]) == (expected, 2, "x f32[batch,3,height,width] at [1,3,32,32]")
    assert re.fullmatch(r"int8 \(of \d+ steps, \d+ in int8\)", about["Precision"])
    assert ink > 200 > 50 > paper


def test_a_profile_shows_the_medians_of_its_report(browse, command, tmp_path):
    (tmp_path / "m.onnx").write_bytes(normalising_stack())
    done = command("bench", tmp_path / "m.onnx", "--runs", 7, "--html", tmp_path / "b.html", "--json")
    profile = json.loads(done.stdout)["profile"]
    script = "sortBy('Median'); return [names(), $('#summary').textContent, about]"
    names, summary, about = browse((tmp_path / "b.html").read_text(), script)
    assert names == [row["name"] for row in sorted(profile, key=lambda row: -row["time_us"])]
    assert "the median of 7 runs" in summary
    assert (about["Inputs"], about["Precision"]) == ("x f32[1,48] (made up)", "fp32")


@pytest.fixture(scope="module")
def half_tuning():
    """The search for float16 goes by errors alone, so it ends the same on every machine."""
    return fractile.tune(normalising_stack(), [{"x": normal(4, 48, seed=i)} for i in range(9)], precision="fp16")


def test_a_tuning_shows_its_choice_its_claim_and_its_layers(browse, command, tmp_path):
    layers = [node("MatMul", f"t{i} w{i}", f"t{i + 1}", name=f"{HOSTILE}{i}") for i in range(4)]
    weights = {f"w{i}": normal(256, 256, seed=i) / 16 for i in range(4)}
    (tmp_path / "m.onnx").write_bytes(model(layers, {"t0": (np.float32, [32, 256])}, "t4", weights))
    np.savez(tmp_path / "all.npz", t0=normal(12, 32, 256))
    words = ["tune", tmp_path / "m.onnx", "--samples", tmp_path / "all.npz", "-o", tmp_path / "r.json", "--json"]
    report = json.loads(
        command(*words, "--precision", "int8", "--max-error", 0.5, "--html", tmp_path / "t.html").stdout
    )
    script = """
        const budgetAt = (dot) => dot.parentNode.querySelector("line.budget").x1.baseVal.value;
        const gaps = all("circle.chosen").map((dot) => budgetAt(dot) - dot.cx.baseVal.value);
        return [texts("h2"), gaps, $(".claim").textContent, texts("#figures div").join(), names(), about];"""
    titles, gaps, claim, figures, names, about = browse((tmp_path / "t.html").read_text(), script)
    assert titles == ["Speed against error", "Size against error", "Sensitivity of each layer", "Layers"]
    assert [gap > 0 for gap in gaps] == [True, True]
    assert report["claim"]["text"].lower() in claim.lower()
    assert "95% confidence" in figures
    assert names == [f"{HOSTILE}{i}" for i in range(4)]
    assert (about["Model"], about["Precision"]) == (
        str(tmp_path / "m.onnx"),
        "A choice for each layer among fp32, int8",
    )
    assert about["Inputs"].startswith("t0: 12 samples")


def test_a_tuning_without_times_draws_sizes(browse, half_tuning):
    titles, names = browse(half_tuning.html, "return [texts('h2'), names()]")
    assert "Speed against error" not in titles
    assert names == [layer["nodes"][0] for layer in half_tuning.layers]


def test_thousands_of_layers_with_odd_errors_draw_a_bounded_page(browse, half_tuning):
    errors = [0, sys.float_info.max, None, 1e-30, -0.01, 0.004, 3e5]
    layers, curve = [], []
    for i in range(6000):
        low = {"precision": "int8", "error": errors[i % 7], "ms": None, "bytes": 1, "estimated": i % 2 == 0}
        layers.append({"nodes": [f"layer{i}"], "precision": "int8", "options": [low | {"precision": "fp32"}, low]})
        point = {"error": errors[i % 7], "speed_up": math.log(i + 3), "bytes": 9e9 - i * 1e6}
        curve.append(point | {"chosen": i == 7, "estimated": i > 7})
    odd = json.dumps({**half_tuning, "layers": layers, "curve": curve, "max_error": 0})
    page = re.sub(r'"report": \{.*?\n\}\n', lambda _: f'"report": {odd}', half_tuning.html, count=1, flags=re.DOTALL)
    script = """
        const count = all("*").length;
        sortBy("#");
        return [count, names()[0], all("svg").map((svg) => svg.textContent.includes("Inf"))];"""
    count, last, infinities = browse(page, script)
    assert (count < 8000, last, infinities) == (True, "layer5999", [True] * 3)


def test_a_budget_that_cannot_be_met_still_has_its_page(browse, tmp_path):
    dense = model([node("MatMul", "x w", "y")], {"x": normal(32, 256)}, "y", {"w": normal(256, 256)})
    with pytest.raises(fractile.Error, match="cannot be met"):
        fractile.tune(dense, [{"x": normal(32, 256)}], 0, precision="int8", html=tmp_path / "t.html")
    assert browse((tmp_path / "t.html").read_text(), "return $('h1').textContent") == "The budget cannot be met"


def test_a_page_that_cannot_be_written_fails_before_the_work(command, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(normalising_stack())
    recipe = tmp_path / "r.json"
    for page, message in (
        (tmp_path / "absent/t.html", "t.html"),
        (tmp_path, "not a regular file"),
        (path, "replace the model"),
        (recipe, "two results"),
    ):
        unread = map(pytest.fail, ["a sample was read"])
        with pytest.raises(fractile.Error, match=message):
            fractile.tune(path, unread, output=recipe, html=page)
    assert "t.html" in command("bench", path, "--seconds", 1e6, "--html", tmp_path / "absent/t.html", status=2).stderr
    assert list(tmp_path.iterdir()) == [path]
