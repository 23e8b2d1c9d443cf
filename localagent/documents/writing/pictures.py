"""Prepares a picture for a document: upright, of a sensible size, and without where and when it was taken."""

from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.documents.ocr.service import PICTURE_LIMITS
from localagent.documents.picture import PictureReader, decode, encode, opened
from localagent.documents.reader import format_of
from localagent.documents.worker import run
from localagent.documents.writing.blocks import Picture
from localagent.workspace.text import open_regular

_SIDE, _SCREEN = 2400, 96
"""Enough pixels for a page in print, and the pixels to an inch of a picture that names none."""


def load_picture(path: Path, name: str) -> Picture:
    if format_of(path, name) != PictureReader.format:
        raise ToolError(f"{name} is not a picture that a document can hold. Use one such as a PNG or JPEG.")
    [picture] = run(_prepared, path, name, name=name, limits=PICTURE_LIMITS)
    return picture


def _prepared(path: Path, name: str) -> list[Picture]:
    with open_regular(path, name) as file:
        with opened(file, name) as stored:
            inches = max(stored.size) / max(_SCREEN, float(stored.info.get("dpi", (0,))[0]))
        file.seek(0)
        image = decode(file, name, _SIDE * _SIDE)
    scale = 72 * inches / max(image.size)
    width, height, made = image.width * scale, image.height * scale, encode(image, _SIDE)
    return [Picture(made.data, made.media_type.removeprefix("image/"), width, height)]
