"""Fills in the HTML templates beside this file, escaping whatever goes in."""

from pathlib import Path
from typing import Any


def render(template: str, /, **values: Any) -> str:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    return jinja2.Environment(loader=loader, autoescape=True).get_template(template).render(values)
