"""Self-contained HTML pages, from the templates beside this file. Jinja escapes every piece of text."""

from __future__ import annotations

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_page(path: Path, template: str, **values: Any) -> None:
    path.write_text(_environment().get_template(template).render(values), "utf-8", errors="replace")


@cache
def _environment() -> Environment:
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"png": _png, "jpeg": _jpeg, "clock": clock}
    return environment


def as_jpeg(rgb: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def literal(label: str) -> str:
    """Text for a figure. matplotlib would take a dollar sign for mathematics, and fail on a name that is not UTF-8."""
    return label.encode(errors="replace").decode().replace("$", r"\$")


def clock(seconds: float) -> str:
    """A time in a video, as a player shows it."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return (f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else f"{minutes}") + f":{tenths / 10:04.1f}"


def _jpeg(rgb: np.ndarray) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(rgb)).decode()}"


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
