"""`--report`, as JSON and as a page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from oracle import op_counts, v1
from samples import EXAMPLE, graph_of

import graphfold

pytest_plugins = ["commands"]
BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), ""
)
MARKUP = [
    "</script><script>document.title='ran'</script>",
    "<img src=x onerror=\"document.title='ran'\">",
    "<!--<script>",
    "{{ 7 * 7 }} &amp; é",
]
# Uses the page as a person would, and leaves what it saw in the page's place.
VISITOR = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const names = () => all("#nodes td:first-child").map((cell) => cell.textContent);
function enter(id, value) {
  document.getElementById(id).value = value;
  document.getElementById(id).dispatchEvent(new Event("input"));
  return names();
}
const seen = {first: names(), status: all("#status")[0].textContent, title: document.title};
seen.text = document.body.innerText;
seen.foreign = all("img, link, iframe, [src], [href]").length;
seen.bars = all(".chart i").map((bar) => bar.getBoundingClientRect().width);
document.getElementById("more").click();
seen.more = names().length;
seen.searched = enter("search", "LINK_49990 sin");
enter("search", "");
seen.folded = enter("fate", "folded");
document.body.textContent = JSON.stringify(seen);
</script>"""


def test_the_json_file_is_the_python_report(shell):
    shell.ok("optimize", EXAMPLE, "out.pb", "--set", "is_training=false", "--report", "r.json")
    report = json.loads(Path("r.json").read_text())
    assert report == graphfold.optimize(EXAMPLE, set={"is_training": False}).report
    for side, path in (("before", EXAMPLE), ("after", Path("out.pb"))):
        assert report[side]["ops"] == op_counts(v1.GraphDef.FromString(path.read_bytes()))
        sizes = report[side]["bytes_by_kind"]
        assert report[side]["bytes"] == sum(sizes.values()) == path.stat().st_size
        assert next(iter(sizes)) == "float32 constants"
    assert len(report["nodes"]) == report["before"]["nodes"]


def test_the_summary_does_not_pay_for_the_table_of_nodes(shell, monkeypatch):
    monkeypatch.delattr(graphfold.Result, "report")
    assert "Working ops" in shell.ok("optimize", EXAMPLE, "out.pb")


@pytest.mark.parametrize(
    ("path", "message"),
    [("r.txt", "neither .json nor .html"), ("no/r.html", "folder"), ("model.json", "model itself")],
)
def test_a_bad_path_stops_the_run_before_it_writes(shell, path, message):
    shutil.copy(EXAMPLE, "model.json")
    assert message in shell.error("optimize", "model.json", "out.pb", "--report", path)
    assert os.listdir() == ["model.json"]
    assert Path("model.json").read_bytes() == EXAMPLE.read_bytes()


def visit(result, folder):
    page = folder / "report.html"
    result.save_report(page)
    page.write_text(page.read_text().replace("</body>", VISITOR + "</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += [f"--user-data-dir={folder / 'profile'}"] + ["--no-sandbox"] * (os.geteuid() == 0)
    done = subprocess.run([BROWSER, *flags, page.as_uri()], capture_output=True, timeout=120)
    return json.loads(html.unescape(re.search("<body>(.*)", done.stdout.decode())[1]))


@pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH")
def test_the_page_shows_markup_as_text_and_searches_50000_nodes(tmp_path):
    def build():
        v1.placeholder(tf.float32, [2], "link_0")
        tf.exp(1.0, name="power")
        tf.linalg.inv(np.eye(2), name="declined")

    model = graph_of(build)
    model.node[-1].name = MARKUP[0]
    for text in MARKUP[1:]:
        model.node.add(name=text, op=text)
    for index in range(1, 50_000):
        link = model.node.add(name=f"link_{index}", op="Sin", input=[f"link_{index - 1}"])
        link.attr["T"].type = tf.float32.as_datatype_enum
    path = tmp_path / "<b>model.pb"
    path.write_bytes(model.SerializeToString())

    seen = visit(graphfold.optimize(path, exclude_node=MARKUP[1]), tmp_path)
    assert (seen["title"], seen["foreign"]) == (f"graphfold: {path}", 0)
    assert set(MARKUP) <= set(seen["first"])
    assert (len(seen["first"]), seen["more"], seen["status"]) == (200, 400, "200 of 50,007 shown")
    assert (seen["searched"], seen["folded"]) == (["link_49990"], ["power"])
    assert max(seen["bars"]) > 100 and min(seen["bars"]) == 0
    for words in (str(path), "fold_constants", "no kernel", "--tf-kernels", "float64 constants"):
        assert words in seen["text"]
