"""Pages that need no other file and no network."""

import base64
import io
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup
from PIL import Image

from giemsa.report import wording
from giemsa.report.results import Results
from giemsa.runs.files import RunFiles

THUMBNAIL_SIDE = 224


def save_tables(files: RunFiles, results: Results) -> None:
    files.ledger.remove_own(files.tables)
    for table in (results.metrics_table, *results.tables):
        if table.is_saved and len(table.rows):
            files.write(files.tables / f"{table.name}.csv", table.rows)


def render_report(results: Results, title: str = "giemsa report") -> str:
    bodies = [(section, section.render()) for section in results.sections]
    sections = [pair for pair in bodies if pair[1].strip()]
    return render("giemsa.report", "run.html", results=results, sections=sections, page_title=title)


def render(package: str, template: str, **content: object) -> Markup:
    """Fill a template from the `templates` folder of `package`. It may use the report's own parts."""
    return Markup(_environment(package).get_template(template).render(**content))


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("giemsa.report")]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        number=wording.format_number,
        interval=wording.format_interval,
        metric_title=wording.metric_title,
        split_title=lambda split: wording.SPLIT_TITLES.get(split, split),
        picture_uri=picture_uri,
        thousands=lambda value: f"{value:,}",
    )
    return environment


def picture_uri(path: Path, small: bool = False) -> str:
    content, kind = path.read_bytes(), {".jpg": "jpeg", ".svg": "svg+xml"}.get(path.suffix, "png")
    if small:
        buffer = io.BytesIO()
        with Image.open(path) as picture:
            picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            picture.save(buffer, "JPEG", quality=85, subsampling=0)
        content, kind = buffer.getvalue(), "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
