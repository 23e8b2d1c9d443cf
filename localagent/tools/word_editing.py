"""edit_file and append_file on Word files, and their refusal of other documents."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from localagent.contracts.errors import ToolError
from localagent.contracts.protocols import Action
from localagent.workspace.cells import short
from localagent.workspace.edits.saving import Editable
from localagent.workspace.text import open_regular
from localagent.workspace.workspace import Workspace

if TYPE_CHECKING:
    from localagent.documents.editing.word.changing import Changed

MAX_BYTES = 256 << 20
_SMALL, _SECONDS, _LARGE_MEMORY = 16 << 20, 30, 2 << 30
_MOST_SHOWN = 30
TRACKING = (
    '[Only if the user asks for tracked changes or a comment in Word, edit_file takes "track": true '
    'and "comment": TEXT.]'
)
WORD = (".docx", ".docm", ".dotx", ".dotm")
_SAVE_AS = "Ask the user to save it as DOCX."
_INSTEAD = {
    **dict.fromkeys((".doc", ".dot", ".odt", ".rtf"), _SAVE_AS),
    **dict.fromkeys(
        (".pptx", ".pptm", ".ppsx", ".ppt", ".odp"), "Tell the user what to change on which slide."
    ),
    ".pdf": "Edit the document that it was made from, or ask the user for that as DOCX.",
    ".ods": "Ask the user to save it as XLSX, which edit_sheet can change.",
    **dict.fromkeys((".xlsx", ".xlsm"), "Use edit_sheet, or write_file for a new workbook."),
}


def is_word(workspace: Workspace, name: str) -> bool:
    """False for a text file. Any other kind of document is refused."""
    path = PurePath(workspace.label(workspace.resolve(name)))
    if instead := _INSTEAD.get(suffix := path.suffix.lower()):
        raise ToolError(f"{name} is in a format that this tool cannot edit. {instead}")
    return suffix in WORD


def placeholders(path: Path, name: str) -> list[str]:
    """Those that write_file can fill. None for a file that is no template, or cannot be read."""
    if path.suffix.lower() in WORD:
        with suppress(ToolError, OSError), open_regular(path, name) as file:
            if len(data := file.read(_SMALL + 1)) <= _SMALL:
                return [*_placeholders_in(data, name)]
    return []


@lru_cache(4)
def _placeholders_in(data: bytes, name: str) -> Sequence[str]:
    """Guidance and read_file ask about the same template, and a reader's process parses it once."""
    from localagent.documents.worker import call
    from localagent.documents.writing import templated

    return call(templated.placeholders, data, name, name=name)


def filling(names: Sequence[str]) -> str:
    """Tells a small model of the arguments that its prompt leaves out."""
    values = json.dumps({short(name): "..." for name in names[:_MOST_SHOWN]}, ensure_ascii=False)
    return (
        '[Only to fill in a copy of this, write_file takes "content": "", "template": this path and '
        f'"values": {values}.]'
    )


class WordTarget(Editable):
    def __init__(self, workspace: Workspace, name: str) -> None:
        super().__init__(workspace, name, MAX_BYTES)
        if not self.exists:
            try:
                workspace.existing(name)
            except ToolError as error:
                raise ToolError(f"{error} To create a Word file, use write_file.") from None

    def changed_by(self, change: Callable[..., Changed], *arguments: object, earlier: bytes = b"") -> Changed:
        """It runs in a reader's process, where a hostile file can neither hang nor fill the memory.

        With `earlier`, it starts from those bytes of the file.
        """
        from localagent.documents.worker import LIMITS, call

        self._check_closed()
        data = earlier or self.data or b""
        limits = LIMITS._replace(
            seconds=_SECONDS, memory=LIMITS.memory if len(data) < _SMALL else _LARGE_MEMORY, alone=True
        )
        return call(change, data, self.name, *arguments, name=self.name, limits=limits)

    def saving(self, changed: Changed, hint: str = "") -> Action:
        assert changed.data is not None
        return self.action(
            changed.data,
            changed.summary,
            changed.result + hint,
            changed.preview,
            notice=changed.notice,
            check=self._check_closed,
        )

    def _check_closed(self) -> None:
        from localagent.documents.editing.guards import check_closed

        check_closed(self.path, self.name)
