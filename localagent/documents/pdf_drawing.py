"""What a PDF page draws besides text: rules, check boxes, pictures and annotations."""

import ctypes
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import pypdfium2 as pdfium
import pypdfium2.raw as raw

Box = tuple[float, float, float, float]
"""Left, bottom, right and top, in the page's coordinates."""

_THIN = 2.5
_CHECK_BOX = (5, 18)
_MAX_PATHS, _MAX_SEGMENTS, _MAX_DEPTH = 5000, 20_000, 8
"""Past these a page is a map or a chart, whose lines say nothing about its text."""
_MAX_ANNOTATIONS = 2000
_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_COVERS = (raw.FPDF_ANNOT_SQUARE, raw.FPDF_ANNOT_FREETEXT)
"""With these, a viewer's user blanks out a figure or types over it."""


class Drawing:
    def __init__(self, page: Any) -> None:
        self.rules: list[Box] = []
        self.edges: list[Box] = []
        """The tops and bottoms of shaded areas, which divide rows as rules do."""
        self.pictures: list[Box] = []
        """As far as they lie on the page, which may be cropped."""
        self.squares: list[Box] = []
        """Outlines of the size of a check box."""
        self.ticks: list[Box] = []
        """Small shapes with slanted sides."""
        self.curves = 0
        """The segments of filled shapes that are no rectangles, as letters are when saved as outlines."""
        self.texts: list[Any] = []
        """The text objects, in the order in which they are drawn."""
        self.fills: list[tuple[int, Box]] = []
        """Filled rectangles, each with the number of `texts` that were drawn before it."""
        self._paths, self._segments = _MAX_PATHS, _MAX_SEGMENTS
        self._numbers = [ctypes.c_float() for _ in range(4)]
        self._shown: Box = page.get_bbox()
        count = raw.FPDFPage_CountObjects(page.raw)
        self._visit((raw.FPDFPage_GetObject(page.raw, at) for at in range(count)), pdfium.PdfMatrix(), 0)
        covers = (box_of(each) for each in annotations(page) if raw.FPDFAnnot_GetSubtype(each) in _COVERS)
        self.fills += [(len(self.texts), box) for box in covers]

    def _visit(self, objects: Iterator[Any], outer: Any, depth: int) -> None:
        for item in objects:
            kind = raw.FPDFPageObj_GetType(item)
            if kind == raw.FPDF_PAGEOBJ_TEXT:
                self.texts.append(item)
            elif kind == raw.FPDF_PAGEOBJ_PATH and self._paths:
                self._paths -= 1
                self._path(item, outer)
            elif kind == raw.FPDF_PAGEOBJ_IMAGE:
                raw.FPDFPageObj_GetBounds(item, *self._numbers)
                box = outer.on_rect(*(number.value for number in self._numbers))
                left, bottom = map(max, box[:2], self._shown[:2])
                right, top = map(min, box[2:], self._shown[2:])
                self.pictures += [(left, bottom, right, top)] * (left < right and bottom < top)
            elif kind == raw.FPDF_PAGEOBJ_FORM and depth < _MAX_DEPTH:
                inner = [
                    raw.FPDFFormObj_GetObject(item, at) for at in range(raw.FPDFFormObj_CountObjects(item))
                ]
                self._visit(iter(inner), _matrix(item).multiply(outer), depth + 1)

    def _path(self, path: Any, outer: Any) -> None:
        filled, stroked = ctypes.c_int(), ctypes.c_int()
        raw.FPDFPath_GetDrawMode(path, filled, stroked)
        if not (filled.value or stroked.value):
            return
        for points in self._outlines(path, _matrix(path).multiply(outer)):
            box = left, bottom, right, top = _around(points)
            short, long = sorted((right - left, top - bottom))
            if short <= _THIN:
                self.rules += [box] * (long > 2 * short and long > _THIN)
                continue
            sides = [(a, b) for a, b in pairwise(points) if min(abs(a[0] - b[0]), abs(a[1] - b[1])) < 0.3]
            is_square = len(sides) == len(points) - 1
            if filled.value and is_square:
                self.fills.append((len(self.texts), box))
            if long < _CHECK_BOX[1] and not is_square:
                self.ticks.append(box)
            if (
                stroked.value
                and is_square
                and _CHECK_BOX[0] < short <= long < min(_CHECK_BOX[1], short * 1.2)
            ):
                self.squares.append(box)
            elif stroked.value and len(sides) * 4 >= len(points):
                self.rules += [_around(list(side)) for side in sides if side[0] != side[1]]
            elif is_square:
                self.edges += [(left, y, right, y) for y in (bottom, top)]
            elif not stroked.value:
                self.curves += len(points)

    def _outlines(self, path: Any, matrix: Any) -> Iterator[list[tuple[float, float]]]:
        points: list[tuple[float, float]] = []
        x, y = self._numbers[:2]
        count = raw.FPDFPath_CountSegments(path)
        for at in islice(range(count), max(0, self._segments)):
            segment = raw.FPDFPath_GetPathSegment(path, at)
            if points and raw.FPDFPathSegment_GetType(segment) == raw.FPDF_SEGMENT_MOVETO:
                yield points
                points = []
            raw.FPDFPathSegment_GetPoint(segment, x, y)
            points.append(matrix.on_point(x.value, y.value))
        self._segments -= count
        if points:
            yield points


def annotations(page: Any) -> Iterator[Any]:
    """Those that a viewer shows."""
    for at in range(min(raw.FPDFPage_GetAnnotCount(page), _MAX_ANNOTATIONS)):
        if annotation := raw.FPDFPage_GetAnnot(page, at):
            if not raw.FPDFAnnot_GetFlags(annotation) & _UNSEEN:
                yield annotation
            raw.FPDFPage_CloseAnnot(annotation)


def box_of(annotation: Any) -> Box:
    raw.FPDFAnnot_GetRect(annotation, box := raw.FS_RECTF())
    return _around([(box.left, box.bottom), (box.right, box.top)])


def in_pixels(page: Any, size: tuple[int, int], box: Sequence[float]) -> tuple[int, int, int, int]:
    """A box's left, top, right and bottom within a picture of the page as it is turned and cropped."""
    x, y, corners = ctypes.c_int(), ctypes.c_int(), []
    for corner in (box[:2], box[2:]):
        raw.FPDF_PageToDevice(page, 0, 0, *size, 0, *corner, x, y)
        corners.append((min(max(x.value, 0), size[0]), min(max(y.value, 0), size[1])))
    (left, right), (top, bottom) = map(sorted, zip(*corners, strict=True))
    return left, top, right, bottom


def touching(boxes: list[Box]) -> list[Box]:
    """Join the strips and layers in which scanners and printers save one picture."""
    joined: list[Box] = []
    for box in boxes:
        if joined and all(
            box[at] <= joined[-1][at + 2] + 1 and joined[-1][at] <= box[at + 2] + 1 for at in (0, 1)
        ):
            last = joined.pop()
            box = _around([last[:2], last[2:], box[:2], box[2:]])
        joined.append(box)
    return joined


def _matrix(item: Any) -> Any:
    raw.FPDFPageObj_GetMatrix(item, matrix := raw.FS_MATRIX())
    return pdfium.PdfMatrix.from_raw(matrix)


def _around(points: list[tuple[float, float]]) -> Box:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)
