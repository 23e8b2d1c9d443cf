"""Checks each place that a change touches, and remembers what must be put in order afterwards."""

import copy

from localagent.contracts.errors import ToolError
from localagent.documents.editing.word import controls
from localagent.documents.editing.word.file import WordFile
from localagent.documents.editing.word.markup import is_in, parent
from localagent.documents.editing.word.pieces import Piece
from localagent.documents.package import Element, tag, within


class Touched:
    def __init__(self, file: WordFile) -> None:
        self._file = file
        self.paragraphs: dict[Element, None] = {}
        self.controls: set[Element] = set()
        self.made: list[Element] = []
        """The new text of the latest change, for a comment to cover."""
        self._boxes: dict[Element, None] = {}

    def touch(self, element: Element, piece: Piece | None = None, *, filled: bool = True) -> None:
        """Check that a change at `element` is allowed, and note it. With `filled`, it is a control's text."""
        box = next(element.iterancestors("{*}txbxContent"), None)
        held = [c for c in element.iterancestors("{*}sdt") if box is None or is_in(c, box)]
        if not (held and filled) and not (piece and any(f.kind.startswith("FORM") for f in piece.fields)):
            self._file.check_free()
        for control in held[:1]:
            controls.check_unlocked(control)
        self.controls.update(held)
        self.note(element)

    def note(self, element: Element) -> None:
        self._file.changing(element)
        self._boxes |= dict.fromkeys(element.iterancestors("{*}txbxContent"))
        self.paragraphs |= dict.fromkeys([element] if tag(element) == "p" else element.iterancestors("{*}p"))

    def mirror_boxes(self) -> None:
        for box in sorted(self._boxes, key=lambda box: -sum(1 for _ in box.iterancestors())):
            _mirror(box)


def _mirror(box: Element) -> None:
    """Older programs show the second copy of a text box."""
    for choice in box.iterancestors("{*}Choice"):
        boxes = list(within(choice, "txbxContent"))
        for fallback in parent(choice).iterfind("{*}Fallback") if box in boxes else ():
            copies = list(within(fallback, "txbxContent"))
            if len(copies) == len(boxes):
                copies[boxes.index(box)][:] = [copy.deepcopy(block) for block in box]
            elif copies:
                raise ToolError(
                    "That text box is stored twice, in forms that differ. Ask the user to change it."
                )
