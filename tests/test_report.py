import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from giemsa.commands.fit import open_session
from giemsa.commands.options import parse_options
from giemsa.report import plots, style
from giemsa.report.page import render_report
from giemsa.runs.files import RunFiles
from tests.helpers import TINY, TINY_TABLE, best, giemsa, read_json
from tests.published_files import assert_tables_and_plots_are_files

HOSTILE = '=1+1<img src=x onerror="document.title=1">$\\bad{$'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    # No host name resolves, so the browser reaches nothing.
    flags = ["--disable-background-networking", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


def opened(browser, run, width=1200):
    page, requests, errors = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    address = Path(shutil.copy(Path(run) / "report.html", "alone.html")).absolute().as_uri()
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert errors == []
    assert page.evaluate(
        "Promise.all([...document.images].map(image => (image.loading = 'eager', image.decode()))).then(() => true)"
    )
    # Printing unfolds every part, so this measures them all.
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (
        page.evaluate(
            "[...document.querySelectorAll('.scroll')].filter(box => box.scrollWidth > box.clientWidth).length"
        )
        == 0
    )
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    return page


@pytest.mark.slow
def test_the_verdict_comes_first_and_the_gallery_filters(browser, demo_run):
    page = opened(browser, demo_run)
    headline, caveat = [line for line in page.inner_text("body").splitlines() if line][:2]
    assert headline.startswith("The model called")
    assert "synthetic" in caveat
    page.click("nav a[href='#gallery']")
    page.select_option("#outcome", "true negative")
    page.select_option("#method-filter", "lime")
    cases = pd.read_csv(demo_run / "explanations/cases.csv")
    assert 0 < page.locator(".case:visible").count() == (cases["outcome"] == "true negative").sum() < len(cases)
    assert {image.get_attribute("alt") for image in page.locator(".case img:visible").all()} == {"The image", "LIME"}
    page.emulate_media(media="print")
    assert not page.is_visible("#outcome")


@pytest.mark.slow
@pytest.mark.parametrize("run", ["demo_run", "table_run"])
def test_it_fits_a_phone(browser, request, run):
    assert opened(browser, request.getfixturevalue(run), width=360).locator("figure").count() > 10


@pytest.mark.usefixtures("no_plots")
def test_the_words_fit_a_table(tiny_table_run, table):
    frame = pd.read_csv(table).drop(columns="severe_malaria").assign(haemoglobin=6.0, convulsions="yes")
    frame[:1].assign(district="Hills", patient="P1").to_csv("one.csv", index=False)
    output = giemsa("predict", "--ckpt_path", best(tiny_table_run), "--data.path", "one.csv", "--run_dir", "out")
    assert "The model called this patient positive for severe malaria" in output
    report = Path("out/report.html").read_text()
    assert "1 of 1 call is marked for referral: of a category that the model never saw (1)." in report
    assert "too uncertain" not in report
    assert list(pd.read_csv("out/patients.csv"))[:4] == ["patient", "split", "rows", "called_positive"]


@pytest.mark.slow
@pytest.mark.parametrize("run", ["demo_run", "table_run", "fields_run"])
def test_each_table_is_a_csv_and_each_plot_an_svg(request, run):
    run = request.getfixturevalue(run)
    n_tables, n_plots = assert_tables_and_plots_are_files(run)
    assert (n_tables >= 3, n_plots >= 5) == (True, True)
    saved = pd.read_csv(run / "tables/metrics.csv").set_index(["split", "metric"]).loc["test", "sensitivity"]
    expected = pd.Series(read_json(run, "metrics.json")["test"]["sensitivity"], dtype=float)
    np.testing.assert_allclose(saved[["value", "low", "high"]].astype(float), expected)


def test_an_svg_of_many_points_is_small_and_the_same_each_time():
    points = np.random.default_rng(0).normal(size=(20_000, 4))
    table = pd.DataFrame(points, columns=["pca_x", "pca_y", "tsne_x", "tsne_y"]).assign(label="a\x0b<b>")
    figures = {name: plots.embeddings({"test": table}, ["a\x0b<b>"]) for name in ("first", "second")}
    style.save_all(RunFiles("."), Path("plots"), figures)
    svg = Path("plots/first.svg").read_bytes()
    assert svg == Path("plots/second.svg").read_bytes()
    assert len(svg) < 1e6
    assert "a<b>" in "".join(ElementTree.fromstring(svg).itertext())


@pytest.mark.slow
def test_the_report_opens_short_and_unfolds_for_a_link_and_for_print(browser, demo_run):
    page = opened(browser, demo_run)
    assert page.locator("#evidence table").first.is_visible()
    assert page.locator("figure:visible").count() == page.locator("#evidence figure").count() < 8
    for _ in range(2):
        assert page.locator(".case:visible").count() == 0
        page.click("nav a[href='#gallery']")
        assert page.locator(".case").first.is_visible()
        page.click("#gallery > summary")
    page.evaluate("addEventListener('beforeprint', () => (window.n = document.querySelectorAll('.part[open]').length))")
    page.pdf(page_ranges="1")
    assert page.evaluate("n") == page.locator("nav a").count() > page.locator(".part[open]").count() == 1


@pytest.mark.slow
def test_no_caption_claims_a_finding(demo_run):
    report = (demo_run / "report.html").read_text()
    assert "highest share of wrong calls" in report
    assert "stands out" not in report


@pytest.mark.slow
def test_file_class_and_patient_names_stay_text(browser, cells):
    manifest = pd.read_csv(cells / "manifest.csv")
    names = [f"{HOSTILE}{number}.png".replace("\\", "") for number in manifest.index]
    for old, new in zip(manifest["path"], names, strict=True):
        shutil.copy(cells / old, new)
    hostile = {
        "path": names,
        "patient": HOSTILE + manifest["patient"],
        "label": manifest["label"].replace("Uninfected", HOSTILE),
    }
    manifest.assign(**hostile).to_csv("list.csv", index=False)
    flags = ("--data.positive_class", "Parasitized", "--trainer.max_epochs", 1, "--explanations.samples", 2)
    giemsa("fit", *TINY, "--data.path", "list.csv", "--run_dir", "run", *flags)
    assert_stays_text(browser)


@pytest.mark.slow
def test_column_names_stay_text(browser, table):
    frame = (
        pd.read_csv(table).rename(columns={"age": HOSTILE, "severe_malaria": f"@{HOSTILE}"}).replace("North", HOSTILE)
    )
    frame.to_csv("table.csv", index=False)
    giemsa(
        "fit",
        *TINY_TABLE,
        "--data.path",
        "table.csv",
        "--data.target",
        f"@{HOSTILE}",
        "--explanations.samples",
        1,
        "--run_dir",
        "run",
    )
    assert_stays_text(browser)


def assert_stays_text(browser):
    page = opened(browser, "run")
    assert HOSTILE in page.text_content("body")
    assert page.title() == "giemsa report"
    words = [text for path in Path("run").rglob("*.svg") for text in ElementTree.parse(path).getroot().itertext()]
    assert any(HOSTILE[:30] in text for text in words)
    for path in Path("run").rglob("*.csv"):
        cells = pd.read_csv(path, dtype=str, header=None, keep_default_na=False).to_numpy().ravel()
        assert not any(cell.startswith(("=", "@")) for cell in cells), path


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
def test_the_page_stays_small_with_thousands_of_cases(demo_run):
    files = RunFiles(shutil.copytree(demo_run, "run"))
    for path in (files.cases, files.case_scores):
        table = pd.read_csv(path)
        (pd.concat([table] * 200, ignore_index=True) if path == files.cases else table).to_csv(path, index=False)
    job = open_session(parse_options("fit", ["--config", "demo", "--run_dir", "run"])).job
    files.report.write_text(render_report(job.results()))
    assert files.report.stat().st_size < 15e6
    assert "the explanations folder has all" in files.report.read_text()
