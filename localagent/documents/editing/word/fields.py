"""Which fields may give way to plain text, and which Word would write anew."""

from localagent.contracts.errors import ToolError
from localagent.documents.editing.word.markup import Markup, remove, set_text
from localagent.documents.editing.word.pieces import Field, Piece
from localagent.documents.package import tag

FIXABLE = {"DATE", "TIME", "CREATEDATE", "SAVEDATE", "PRINTDATE", "MERGEFIELD", "FILLIN", "AUTHOR"}
FIXABLE |= {"USERNAME", "TITLE", "SUBJECT", "DOCPROPERTY", "DOCVARIABLE"}
"""Fields that become plain text when their words are changed. The others count or refer to something."""


def is_generated(piece: Piece) -> bool:
    """Whether Word would write it anew, as it does a table of contents or a cross-reference."""
    return any(
        not (f.holds_text or f.kind in (*FIXABLE, "FORMCHECKBOX", "FORMDROPDOWN")) for f in piece.fields
    )


def generated(field: Field) -> ToolError:
    return ToolError(
        f"That text is the result of a {field.kind or 'calculated'} field, so Word would undo a change. "
        "Change the heading or the text that it comes from. The user then updates fields with F9."
    )


def unfold(field: Field, markup: Markup) -> None:
    """Write a simple field in the long form, which can be removed run by run."""
    if tag(simple := field.code[0]) != "fldSimple":
        return
    make = markup.make
    begin, separate, end = (make("fldChar", fldCharType=kind) for kind in ("begin", "separate", "end"))
    set_text(instruction := make("instrText"), field.instruction)
    for element in (
        make("r", begin),
        make("r", instruction),
        make("r", separate),
        *simple,
        make("r", end),
    ):
        simple.addprevious(element)
    remove(simple)
    field.code[:] = begin, instruction, separate, *field.code[1:], end
    for piece in field.pieces:
        piece.element = begin if piece.element is simple else piece.element
