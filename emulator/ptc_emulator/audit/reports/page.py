"""The report as one HTML page, with no script and nothing to fetch."""

from importlib.resources import files

from ptc_emulator.audit.reports import text
from ptc_emulator.audit.results import Report
from ptc_emulator.variations.table import by_section


def as_page(report: Report) -> str:
    import jinja2  # Slow to import, and only this format needs it.

    source = files(__package__).joinpath("page.html").read_text("utf-8")
    template: jinja2.Template = jinja2.Template(
        source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    causes = report.causes
    anchors = {each: number for number, cause in enumerate(causes, 1) for each in cause.results}
    return template.render(
        report=report, causes=causes, anchors=anchors, sections=by_section(), text=text
    )
