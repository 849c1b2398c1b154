"""Pages that are one file, load nothing, and keep users' text as text."""

import base64
import functools
from typing import Any

import jinja2
from matplotlib.figure import Figure

from hypersurv import __version__
from hypersurv.report.canvas import pdf, svg
from hypersurv.report.tables import rounded


class Page:
    """Collects a page's figures, each of which is also a vector file."""

    def __init__(self) -> None:
        self.files: dict[str, str | bytes] = {}

    def figure(self, name: str, figure: Figure, printable: bool = False) -> str:
        """Keep a figure, as a PDF too if ``printable``, and return its address inside the page."""
        if printable:
            self.files[f"figures/{name}.pdf"] = pdf(figure)
        text = self.files[f"figures/{name}.svg"] = svg(figure)
        return "data:image/svg+xml;base64," + base64.b64encode(text.encode()).decode()

    def render(self, template: str, **values: Any) -> str:
        """The page's HTML."""
        return _templates().get_template(template).render(version=__version__, **values)


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("hypersurv.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["rounded"] = rounded
    return environment
