"""Self-contained HTML pages. Every value is escaped, so users' text stays text."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image


def _data_url(picture: bytes | np.ndarray) -> str:
    """For a PNG file's content, or for pixels. Photographs are far smaller as JPEG."""
    if isinstance(picture, bytes) and len(picture) < 100_000:
        return f"data:image/png;base64,{base64.b64encode(picture).decode()}"
    image, content = (
        Image.open(io.BytesIO(picture)) if isinstance(picture, bytes) else Image.fromarray(picture),
        io.BytesIO(),
    )
    image.convert("RGB").save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def render_page(template: str, **values: Any) -> bytes:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["data_url"] = _data_url
    return environment.get_template(template).render(values).encode(errors="backslashreplace")
