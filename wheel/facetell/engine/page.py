"""Self-contained HTML pages. Every piece of text is escaped on its way in."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from facetell.files import atomic

if TYPE_CHECKING:
    import pandas as pd

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 80em; margin: 2em auto; padding: 0 1em; color: #222 }
img { max-width: 100%; vertical-align: top }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; margin: 1em 0 }
th, td { padding: .25em .8em; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
aside { background: #fff4d6; padding: .7em 1em; margin: 1em 0; border-radius: 4px }
"""


def text(tag: str, content: str) -> str:
    return f"<{tag}>{escape(content)}</{tag}>"


def table(rows: pd.DataFrame) -> str:
    return str(rows.to_html(index=False, border=0, escape=True, float_format="{:.3f}".format))


def figure(drawn: Figure, description: str) -> str:
    buffer = io.BytesIO()
    drawn.savefig(buffer, format="png", dpi=100)
    return (
        f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'
    )


def write_page(path: Path, title: str, parts: Iterable[str]) -> None:
    head = f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n{text("title", title)}\n<style>{_STYLE}</style>'
    with atomic(path) as scratch:
        scratch.write_text("\n".join([head, text("h1", title), *parts, "</html>\n"]), "utf-8", errors="replace")


def literal(label: str) -> str:
    """Text for a figure. matplotlib would take a dollar sign for mathematics, and fail on a name that is not UTF-8."""
    return label.encode(errors="replace").decode().replace("$", r"\$")
