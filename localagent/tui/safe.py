"""Text from models, tools, files and errors stays text: it is neither markup nor a terminal control."""

from textual.content import Content

from localagent.contracts.text import visible


def plain(text: object, style: str = "") -> Content:
    """`style` is the app's own, such as "bold $text-error"."""
    content = Content(shown(str(text)))
    return content.stylize(style) if style else content


def shown(text: str) -> str:
    return visible(text.replace("\r\n", "\n")).expandtabs(4)


def one_line(text: str, most: int = 200) -> str:
    line = " ".join(text[: 4 * most].split())
    return line if len(line) <= most else line[: most - 1] + "…"
