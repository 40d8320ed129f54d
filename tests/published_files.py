"""Checks that a report's tables and plots are in its folder as files."""

import base64
import html
import io
import re
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
from PIL import Image


def assert_tables_and_plots_are_files(run):
    """Found in the page itself, so that one which bypasses the report's own parts is found too."""
    page = (Path(run) / "report.html").read_text()
    tables = re.findall(r"<table\b([^>]*)>(.*?)</table>", page, re.DOTALL)
    for attributes, body in tables:
        address = re.search(r'data-file="([^"]+)"', attributes)
        assert address, f"This table has no CSV: {body[:200]}"
        rows = pd.read_csv(Path(run) / address[1])
        assert len(rows) >= body.count("<tr") - 1 > 0
        ends = rows.filter(regex="(^|_)(low|high)$")
        assert all(pd.api.types.is_float_dtype(kind) for kind in ends.dtypes)
        assert len(ends.columns) or "<small>(" not in body, f"{address[1]} lacks its intervals"
    saved = {path.read_bytes(): path for path in Path(run).rglob("*.png")}
    shown = [base64.b64decode(text) for text in re.findall(r"data:image/png;base64,([^\"]+)", page)]
    plots = [saved[png] for png in shown if "Matplotlib" in Image.open(io.BytesIO(png)).info.get("Software", "")]
    for plot in plots:
        assert ElementTree.parse(plot.with_suffix(".svg")).find(".//{*}text") is not None
    return len(tables), len(plots)


def methods_of(run):
    """The text of methods.txt, once its references, its copy in the report and its privacy are checked."""
    run = Path(run)
    text = (run / "methods.txt").read_text()
    paragraph, _, references = text.partition("\n\n[1] ")
    cited = list(dict.fromkeys(map(int, re.findall(r"\[(\d+)\]", paragraph))))
    assert cited == list(range(1, len(references.splitlines()) + 1))
    assert (run / "references.bib").read_text().count("\n  author = ") == len(cited)
    assert "[@" not in text
    assert paragraph.splitlines()[0] in html.unescape((run / "report.html").read_text())
    assert "/" not in paragraph
    patients = pd.read_csv(next(run.glob("p[ra]*s.csv")), dtype=str)["patient"].dropna()
    assert not set(patients) & set(re.findall(r"\w*\d\w*", paragraph))
    return text
