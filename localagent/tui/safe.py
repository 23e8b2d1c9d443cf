"""Text from models, tools, files and errors stays text: it is neither markup nor a terminal control."""

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.content import Content
from textual.filter import LineFilter

from localagent.contracts.text import visible


def plain(text: object, style: str = "") -> Content:
    """`style` is the app's own, such as "bold $text-error"."""
    content = Content(shown(str(text)))
    return content.stylize(style) if style else content


def shown(text: str) -> str:
    return visible(text.replace("\r\n", "\n")).expandtabs(4)


class NoControls(LineFilter):
    """The last line of defence, for a widget that was given text some other way."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            part if part.text.isprintable() else part._replace(text=_blanked(part.text)) for part in segments
        ]


def _blanked(text: str) -> str:
    """The row is laid out already, so its width must hold."""
    return "".join(each if visible(each) == each else " " * cell_len(each) for each in text)


def one_line(text: str, most: int = 200) -> str:
    line = " ".join(text[: 4 * most].split())
    return line if len(line) <= most else line[: most - 1] + "…"
