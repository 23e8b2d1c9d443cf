"""What a PDF page draws besides text: rules, check boxes, pictures and annotations."""

import ctypes
from collections import defaultdict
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
_MAX_ANNOTATIONS, _MAX_CLIP_POINTS = 2000, 100
_LAYER = "OC\0".encode("utf-16-le")
_LEAST_TILE = 8000
"""A pattern with a smaller tile is a hatching or a texture, and no picture."""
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
        self.clipped: set[int] = set()
        """Those of `texts` that reach out of their clipping paths."""
        self.groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
        """Those of `texts` that a layer or a form object can hide together. PDFium does not say which do."""
        self.fills: list[tuple[int, Box]] = []
        """Filled rectangles, each with the number of `texts` that were drawn before it."""
        self._paths, self._segments = _MAX_PATHS, _MAX_SEGMENTS
        self._x, self._y = ctypes.c_float(), ctypes.c_float()
        self._shown: Box = page.get_bbox()
        self._pdf = page.pdf
        self._clips: dict[bytes, Box] = {}
        self._name, self._length = (raw.FPDF_WCHAR * 3)(), ctypes.pointer(ctypes.c_ulong())
        self._is_layer: dict[bytes, bool] = {}
        handle = page.raw
        objects = (raw.FPDFPage_GetObject(handle, at) for at in range(raw.FPDFPage_CountObjects(handle)))
        self._visit(objects, pdfium.PdfMatrix(), (), None)
        covers = (box_of(each) for each in annotations(page) if raw.FPDFAnnot_GetSubtype(each) in _COVERS)
        self.fills += [(len(self.texts), box) for box in covers]

    def _visit(self, objects: Iterator[Any], outer: Any, forms: tuple[int, ...], clip: Box | None) -> None:
        for item in objects:
            kind = raw.FPDFPageObj_GetType(item)
            if kind == raw.FPDF_PAGEOBJ_TEXT:
                if group := forms + self._layers(item):
                    self.groups[group].append(len(self.texts))
                if (inside := self._clip(item, outer, clip)) and _juts(outer.on_rect(*bounds(item)), inside):
                    self.clipped.add(len(self.texts))
                self.texts.append(item)
            elif kind == raw.FPDF_PAGEOBJ_PATH and self._paths:
                self._paths -= 1
                self._path(item, outer)
            elif kind == raw.FPDF_PAGEOBJ_IMAGE:
                self._picture(outer.on_rect(*bounds(item)))
            elif kind == raw.FPDF_PAGEOBJ_FORM and len(forms) < _MAX_DEPTH:
                inner = [
                    raw.FPDFFormObj_GetObject(item, at) for at in range(raw.FPDFFormObj_CountObjects(item))
                ]
                matrix = _matrix(item).multiply(outer)
                self._visit(iter(inner), matrix, (*forms, address(item)), self._clip(item, outer, clip))

    def _layers(self, item: Any) -> tuple[int, ...]:
        """The marks that make it optional content."""
        layers: tuple[int, ...] = ()
        for at in range(raw.FPDFPageObj_CountMarks(item)):
            if (key := bytes(mark := raw.FPDFPageObj_GetMark(item, at))) not in self._is_layer:
                raw.FPDFPageObjMark_GetName(mark, self._name, len(_LAYER), self._length)
                self._is_layer[key] = self._length[0] == len(_LAYER) and bytes(self._name) == _LAYER
            if self._is_layer[key]:
                layers += (address(mark),)
        return layers

    def _clip(self, item: Any, outer: Any, clip: Box | None) -> Box | None:
        """`clip`, narrowed by the item's own paths. PDFium drops a lone rectangle that cuts nothing off."""
        paths = raw.FPDFPageObj_GetClipPath(item)
        for path in range(raw.FPDFClipPath_CountPaths(paths)):
            if not (first := raw.FPDFClipPath_GetPathSegment(paths, path, 0)):
                continue
            if (key := bytes(first)) not in self._clips:
                count = min(raw.FPDFClipPath_CountPathSegments(paths, path), _MAX_CLIP_POINTS)
                segments = (raw.FPDFClipPath_GetPathSegment(paths, path, at) for at in range(count))
                self._clips[key] = _around([self._point(segment, outer) for segment in segments])
            clip = _common(clip, self._clips[key]) if clip else self._clips[key]
        return clip

    def _picture(self, box: Box) -> None:
        left, bottom, right, top = box = _common(box, self._shown)
        self.pictures += [box] * (left < right and bottom < top)

    def _has_picture_fill(self, path: Any) -> bool:
        if not (tile := raw.FPDFPageObj_GetRenderedFillPattern(self._pdf, path)):
            return False
        area: int = raw.FPDFBitmap_GetWidth(tile) * raw.FPDFBitmap_GetHeight(tile)
        raw.FPDFBitmap_Destroy(tile)
        return area >= _LEAST_TILE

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
            if filled.value and short * long >= _LEAST_TILE and self._has_picture_fill(path):
                self._picture(box)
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
        count = raw.FPDFPath_CountSegments(path)
        for at in islice(range(count), max(0, self._segments)):
            segment = raw.FPDFPath_GetPathSegment(path, at)
            if points and raw.FPDFPathSegment_GetType(segment) == raw.FPDF_SEGMENT_MOVETO:
                yield points
                points = []
            points.append(self._point(segment, matrix))
        self._segments -= count
        if points:
            yield points

    def _point(self, segment: Any, matrix: Any) -> tuple[float, float]:
        raw.FPDFPathSegment_GetPoint(segment, self._x, self._y)
        point: tuple[float, float] = matrix.on_point(self._x.value, self._y.value)
        return point


def address(item: Any) -> int:
    return ctypes.addressof(item.contents) if item else 0


def bounds(item: Any) -> Box:
    """Within the form object that holds it, if one does."""
    left, bottom, right, top = edges = [ctypes.c_float() for _ in range(4)]
    raw.FPDFPageObj_GetBounds(item, *edges)
    return left.value, bottom.value, right.value, top.value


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


def _common(one: Box, other: Box) -> Box:
    return max(one[0], other[0]), max(one[1], other[1]), min(one[2], other[2]), min(one[3], other[3])


def _juts(box: Box, clip: Box) -> bool:
    """Whether more is cut off than the tips of letters."""
    left, bottom, right, top = _common(box, clip)
    width, height = box[2] - box[0], box[3] - box[1]
    leeway = min(width, height) / 2
    return right - left < width - leeway or top - bottom < height - leeway


def _matrix(item: Any) -> Any:
    raw.FPDFPageObj_GetMatrix(item, matrix := raw.FS_MATRIX())
    return pdfium.PdfMatrix.from_raw(matrix)


def _around(points: list[tuple[float, float]]) -> Box:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)
