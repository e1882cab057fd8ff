"""The HTML page, as headless Chromium lays it out at desktop and phone width."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest
from result_files import write_article

WIDTHS = [1280, 360]
ODD_NAME = '<img alt="x"> & <i>a model whose name goes on and on and on, far past any label'


@pytest.fixture(scope="module")
def layouts(millrace, tmp_path_factory):
    """What inspect.js saw of each page at each width. One run of the browser serves all tests."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    folder = tmp_path_factory.mktemp("page")
    millrace("report", *write_article(folder), "-o", folder / "plain.html")
    odd_files = write_article(folder, big=ODD_NAME, card=ODD_NAME)
    millrace("report", *odd_files, "--title", ODD_NAME, "-o", folder / "odd.html")
    shipped = sorted((Path(__file__).parents[2] / "benchmarks/results/h100").glob("*.json"))
    millrace("report", *shipped, "-o", folder / "shipped.html")
    views = [(page, width) for page in sorted(folder.glob("*.html")) for width in WIDTHS]
    frames = [f'<iframe width="{width}" srcdoc="{html.escape(page.read_text())}"></iframe>' for page, width in views]
    script = Path(__file__).with_name("inspect.js").read_text()
    (folder / "frames.htm").write_text(f'<meta charset="utf-8"><script>{script}</script>{"".join(frames)}')
    # Chromium's sandbox refuses root, as which containers run. It gets no network.
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    command = [
        chromium,
        *flags,
        f"--user-data-dir={folder / 'profile'}",
        "--dump-dom",
        (folder / "frames.htm").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    seen = json.loads(unquote(re.search("<body>(.*)</body>", dom, re.S)[1]))
    return {(page.stem, width): layout for (page, width), layout in zip(views, seen, strict=True)}


def figures_of(layout, section):
    return [figure for figure in layout["figures"] if figure["section"] == section]


def shares(values):
    return [(value - values[0]) / (values[-1] - values[0]) for value in values]


def test_nothing_overflows_collides_or_shrinks(layouts):
    for view, layout in layouts.items():
        assert layout["sideways"] == 0 and len(layout["figures"]) >= 10, view
        for figure in layout["figures"]:
            assert figure["cut_off"] == figure["collisions"] == [], (view, figure["section"])
            assert figure["smallest_text"] >= 12


def test_the_page_stands_alone_and_names_stay_text(layouts):
    for layout in layouts.values():
        assert layout["dead_links"] == 0 and not {"script", "link", "img", "i"} & set(layout["tags"])
    assert f"{ODD_NAME}, FP8" in layouts["odd", 1280]["text"]


@pytest.mark.parametrize("width", WIDTHS)
def test_marks_are_drawn_to_scale(layouts, width):
    layout = layouts["plain", width]
    bars = figures_of(layout, "models")[0]["bars"]
    assert shares([0, *bars]) == pytest.approx(shares([0, 5000, 9500, 20000]), abs=0.005)
    across, up = zip(*figures_of(layout, "batch")[0]["points"][-5:], strict=True)
    assert shares(across) == pytest.approx([0, 0.25, 0.5, 0.75, 1], abs=0.005)
    assert shares(up) == pytest.approx(shares([200, 800, 3000, 9500, 10000]), abs=0.005) and up[-1] < up[0]
    assert [figure["predicted"] for figure in figures_of(layout, "plan")] == [1, 1]
