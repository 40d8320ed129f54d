"""How quickly the report of a large batch opens and answers a key, in Chromium.

It repeats the tables of a finished diagnose run under other names, so the page has real pictures and a full queue.
"""

import argparse
import shutil
import time
from pathlib import Path

import pandas as pd
from playwright.sync_api import sync_playwright

from giemsa.fields.thin import ThinFilm
from giemsa.files import read_csv, read_json
from giemsa.jobs.diagnosis.files import DiagnosisFiles
from giemsa.jobs.diagnosis.results import read_results
from giemsa.report.page import render_report

CELLS_EACH = 40


def repeat_run(run: Path, out: Path, patients: int) -> Path:
    files, desk = DiagnosisFiles(shutil.copytree(run, out)), read_json(run / "review.json")
    copies = range(-(-patients // len(read_csv(files.patients))))
    for path in (files.patients, files.fields, files.suspects):
        table = read_csv(path).groupby("patient").head(CELLS_EACH if path == files.suspects else 1000)
        names = table.columns.intersection(["field", "patient"])
        files.write(
            path, pd.concat(table.assign(**{name: f"{copy}-" + table[name] for name in names}) for copy in copies)
        )
    digests = [f"{digest}-{copy}" for copy in copies for digest in desk["fields"]["photograph"]]
    fields = {name: values * len(copies) for name, values in desk["fields"].items()} | {"photograph": digests}
    files.write(files.desk, desk | {"fields": fields})
    files.write(files.report, render_report(read_results(files, ThinFilm())))
    print(
        f"{len(read_csv(files.patients))} patients, {len(digests):,} fields, {files.report.stat().st_size / 1e6:.0f} MB"
    )
    return files.report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--patients", type=int, default=500)
    options = parser.parse_args()
    report = repeat_run(options.run, options.out.resolve(), options.patients)
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        steps = {
            "open": (1, lambda: page.goto(report.as_uri())),
            "first cell": (1, lambda: page.click("[data-review]")),
            "each verdict": (300, lambda: page.keyboard.press("n")),
        }
        for name, (times, step) in steps.items():
            start = time.perf_counter()
            for _ in range(times):
                step()
                page.evaluate("new Promise(requestAnimationFrame)")
            print(f"{name}: {(time.perf_counter() - start) / times:.2f} s")


if __name__ == "__main__":
    main()
