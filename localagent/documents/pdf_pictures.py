"""Draws a page of a PDF, or a part of one, for OCR or for a model that sees."""

import math
from contextlib import closing
from pathlib import Path
from typing import Any

import pypdfium2.raw as raw
from PIL.Image import Image

from localagent.contracts.errors import ToolError
from localagent.documents.content import Scan
from localagent.documents.pdf_drawing import in_pixels
from localagent.documents.pdf_pages import open_pdf
from localagent.documents.pdf_words import PageWords

_LEAST_SCALE = 3
"""Pixels for a point. A picture that is finer is drawn as fine as it is."""


def draw(path: Path, name: str, scan: Scan, pixels: int, *, typed: bool) -> Image:
    with open_pdf(path, name) as pdf:
        if scan.page > len(pdf):
            raise ToolError(f"{name} has only {len(pdf)} page{'s' * (len(pdf) > 1)}.")
        with closing(pdf[scan.page - 1]) as page:
            if not typed:
                _hide_text(page)
            left, bottom, right, top = margins = _margins(page, scan.part)
            area = (page.get_width() - left - right) * (page.get_height() - top - bottom)
            if area < 1:
                raise ToolError(f"That picture of {name} lies outside its page.")
            scale = min(max(_LEAST_SCALE, _finest(page, area)), math.sqrt(pixels / area))
            image: Image = page.render(scale, crop=margins).to_pil().convert("RGB")
            return image


def _hide_text(page: Any) -> None:
    """In memory alone. Text whose codes mean nothing stays, since only its shapes can be read."""
    with closing(page.get_textpage()) as letters:
        if PageWords(letters).is_garbled:
            return
    for text in page.get_objects([raw.FPDF_PAGEOBJ_TEXT]):
        raw.FPDFTextObj_SetTextRenderMode(text, raw.FPDF_TEXTRENDERMODE_INVISIBLE)


def _margins(page: Any, part: str) -> tuple[int, int, int, int]:
    """What lies left of the part, below, right and above it, on the page as it is turned and cropped."""
    if not part:
        return 0, 0, 0, 0
    width, height = (int(side) for side in page.get_size())
    left, top, right, bottom = in_pixels(page, (width, height), [*map(float, part.split(","))])
    return left, height - bottom, width - right, top


def _finest(page: Any, area: float) -> float:
    """The most pixels for a point, among the pictures that fill a good share of `area`."""
    scales = [0.0]
    for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        left, bottom, right, top = picture.get_bounds()
        if (own := (right - left) * (top - bottom)) > area / 4:
            scales.append(math.sqrt(math.prod(picture.get_px_size()) / own))
    return max(scales)
