"""The report: one HTML page that needs no other file and runs no script."""

from functools import cache
from typing import TYPE_CHECKING

from packager.lab.tables import results_table
from packager.lab.verdict import Verdict

if TYPE_CHECKING:
    from jinja2 import Template


def html_report(verdict: Verdict) -> str:
    """The same verdict always gives the same text."""
    return _template().render(archive=verdict.archive, table=results_table(verdict))


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("packager.lab"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("report.html")
