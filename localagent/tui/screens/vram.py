"""A card's free memory, as a bar and in words."""

from textual.content import Content

from localagent.config.sizes import format_size
from localagent.tui.transfers import bar


def vram(free: int | None, total: int | None) -> Content:
    if free is None or not total:
        return Content("free VRAM unknown")
    return Content.assemble(bar(free, total, 10), f" {format_size(free)} free of {format_size(total)}")
