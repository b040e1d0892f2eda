"""Self-contained HTML pages, from the templates beside this file. Jinja escapes every piece of text."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["png"] = _png
    path.write_text(environment.get_template(template).render(values), "utf-8", errors="replace")


def literal(label: str) -> str:
    """Text for a figure. matplotlib would take a dollar sign for mathematics, and fail on a name that is not UTF-8."""
    return label.encode(errors="replace").decode().replace("$", r"\$")


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
