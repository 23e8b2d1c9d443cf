"""Reads picture files as pages for OCR, and makes any picture fit to be shown to a model."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from localagent.contracts.errors import ToolError
from localagent.contracts.messages import Picture
from localagent.documents.content import Document, FormatReader, Scan
from localagent.workspace.text import open_regular

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS, MAX_PAGES = 200_000_000, 2000
_ICON, _RULE = 96, 10
"""A picture holds no text if it is an icon no longer than the first, or narrower than the second."""
_HEIF = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|II[*+]\0|MM\0[*+]|GIF8[79]a|RIFF....WEBP|BM.{12}[\x0c(48@l|]\0\0\0"
    rb"|....ftypavi[fs]|" + _HEIF.pattern,
    re.DOTALL,
)
_FORMATS = ("JPEG", "PNG", "TIFF", "GIF", "WEBP", "BMP", "AVIF")
_SIDEWAYS = (5, 6, 7, 8)
"""The orientations that exchange rows and columns."""


class PictureReader(FormatReader):
    format = "picture"
    suffixes = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".gif", ".webp", ".bmp", ".avif", ".heic", ".heif")

    @staticmethod
    def matches(head: bytes, suffix: str, size: int) -> bool:
        return bool(_SIGNATURE.match(head))

    def read(self, path: Path, name: str) -> Document:
        with open_regular(path, name) as file, opened(file, name) as image:
            if image.format == "TIFF":
                count = getattr(image, "n_frames", 1)
                pages = range(1, min(count, MAX_PAGES) + 1)
                return Document(("",) * len(pages), total=count, scans=tuple(map(Scan, pages)))
            if not may_hold_text(*image.size):
                return Document((f"[OCR skips a picture of only {image.width} x {image.height} pixels.]",))
            # A photo's further frames are its previews and depth maps.
            moves = image.format in ("GIF", "PNG", "WEBP") and getattr(image, "is_animated", False)
            gaps = ("Of an animation, only the start is read.",) * moves
            return Document(("",), gaps=gaps, scans=(Scan(1),))

    def picture(self, path: Path, name: str, scan: Scan, pixels: int, *, typed: bool) -> Image:
        with open_regular(path, name) as file:
            return decode(file, name, pixels, scan.page)


def may_hold_text(width: int, height: int) -> bool:
    return (max(width, height) > _ICON or width > 2.5 * height) and min(width, height) >= _RULE


@contextmanager
def opened(file: IO[bytes], name: str) -> Iterator[Image]:
    """A picture of which only the header has been read."""
    from PIL import Image

    formats: tuple[str, ...] = _FORMATS
    if _HEIF.match(file.read(12)):
        from pi_heif import register_heif_opener

        register_heif_opener()
        formats += ("HEIF",)
    Image.MAX_IMAGE_PIXELS = None  # `MAX_PIXELS` stands in for it, with a message.
    with Image.open(file, formats=formats) as image:
        _check_size(image, name)
        yield image


def decode(file: IO[bytes], name: str, pixels: int, page: int = 1) -> Image:
    """The picture as a viewer shows it, in RGB, and reduced to about so many pixels."""
    from PIL import ExifTags, Image, ImageOps

    with opened(file, name) as stored:
        if page > 1:
            if page > (count := getattr(stored, "n_frames", 1)):
                raise ToolError(f"{name} has only {count} page{'s' * (count > 1)}.")
            stored.seek(page - 1)
            _check_size(stored, name)
        across, down = map(float, stored.info.get("dpi", (0, 0)) if stored.format == "TIFF" else (0, 0))
        # A fax's pixels are twice as high as they are wide, until they are turned.
        if down and stored.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
            across, down = down, across
        wide, high = _stretch(down, across), _stretch(across, down)
        scale = min(1, math.sqrt(pixels / (stored.width * stored.height * wide * high)))
        stored.draft("RGB", (math.ceil(stored.width * scale), math.ceil(stored.height * scale)))
        ImageOps.exif_transpose(stored, in_place=True)
        image = _opaque(stored)
        scale = min(1, math.sqrt(pixels / (image.width * image.height * wide * high)))
        size = math.ceil(image.width * scale * wide), math.ceil(image.height * scale * high)
        return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2).convert("RGB")


def encode(image: Image, side: int) -> Picture:
    """The pixels alone, with no side longer than `side`: where and when it was taken stays behind."""
    image.thumbnail((side, side))
    image.info.clear()
    kind, data = "png" if image.getcolors(4096) else "jpeg", io.BytesIO()
    image.save(data, kind, quality=90)
    return Picture(f"image/{kind}", data.getvalue())


def _stretch(fine: float, coarse: float) -> float:
    return fine / coarse if coarse and 1.2 < fine / coarse < 3 else 1


def _check_size(image: Image, name: str) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise ToolError(
            f"{name} has {image.width:,} x {image.height:,} pixels, and the limit is {MAX_PIXELS:,} in all. "
            "Ask the user for a smaller copy."
        )


def _opaque(image: Image) -> Image:
    """In 8-bit grey or RGB, on a background against which it shows."""
    from PIL import Image, ImageStat

    if image.mode[0] in "IF":
        image = image.convert("F")
        factor = 255 / (cast(float, image.getextrema()[1]) or 1)
        return image.point(lambda value: value * factor).convert("L")
    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB")
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    shown = ImageStat.Stat(image.convert("L"), alpha)
    flat = Image.new("RGB", image.size, "black" if shown.count[0] and shown.extrema[0][0] > 160 else "white")
    flat.paste(image, mask=alpha)
    return flat
