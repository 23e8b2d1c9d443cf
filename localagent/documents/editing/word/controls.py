"""Keeps content controls true to their new text. On opening, Word fills a bound one from its data again."""

import re

from localagent.contracts.errors import ToolError
from localagent.documents.editing.word.file import WordFile
from localagent.documents.editing.word.markup import Markup, live_runs, live_text, remove
from localagent.documents.editing.word.view import View
from localagent.documents.package import Element, attribute, setting, within
from localagent.documents.word import has

_PROPERTY_STORES = {
    "{6C3C8BC8-F283-45AE-878A-BAB7291924A1}": "core-properties",
    "{6668398D-A668-4E3E-A5EB-62B293D839F1}": "extended-properties",
}
_ONE_VALUE = ("text", "date", "dropDownList", "comboBox", "checkbox")
_STEP = re.compile(r"/(@?)(?:([\w.-]+):)?([\w.-]+)(?:\[(\d{1,6})])?")
_MOST_CHOICES = 20

_Binding = tuple[str, tuple[tuple[bool, str, int], ...]]
"""A store, and the steps in it: whether to an attribute, the name and the position. A query has none."""


def name_of(control: Element) -> str:
    return setting(control, "sdtPr", "alias") or setting(control, "sdtPr", "tag")


def part_of(control: Element, name: str) -> Element | None:
    return control.find(f"{{*}}sdtPr/{{*}}{name}")


def holds_one_value(control: Element) -> bool:
    """Whether it can have no second paragraph."""
    return any(part_of(control, kind) is not None for kind in _ONE_VALUE)


def check_unlocked(control: Element, *, removed: bool = False) -> None:
    locks = ("sdtLocked", "sdtContentLocked") if removed else ("contentLocked", "sdtContentLocked")
    # A group locks only the text around the controls in it.
    if setting(control, "sdtPr", "lock") in locks or (part_of(control, "group") is not None and not removed):
        called = f' "{name}"' if (name := name_of(control)) else ""
        raise ToolError(
            f"That text is in a locked content control{called}. Ask the user to unlock it in Word."
        )


def check_not_repeated(row: Element) -> None:
    """Word makes a row for each item of a repeating section's data."""
    for control in row.iterancestors("{*}sdt"):
        if all(part_of(control, name) is not None for name in ("repeatingSection", "dataBinding")):
            raise _bound_elsewhere(control)


def tick(box: Element, ticked: bool) -> str:
    """Set a check box control, and give the sign that it shows then."""
    if (state := box.find("{*}checked")) is None:
        box.insert(0, state := box.makeelement(box.tag.replace("checkbox", "checked")))
    state.attrib.clear()
    state.set(box.tag.replace("checkbox", "val"), str(int(ticked)))
    code = setting(box, "checkedState" if ticked else "uncheckedState")
    usable = re.fullmatch("(?i)(?!00[01]|d[89a-f]|fff[ef])[0-9a-f]{4}", code.zfill(4))
    return chr(int(code, 16)) if usable else "☒" if ticked else "☐"


def settle(view: View, markup: Markup, controls: set[Element], *, drop: bool) -> list[Element]:
    """Store the text of changed controls. It gives the paragraphs of others that show the same data."""
    file, changed = view.file, list[Element]()
    parts = dict.fromkeys(line.story.part for line in view.lines)
    everywhere = [control for part in parts for control in file.tree(part).iter("{*}sdt")] if controls else []
    # Inner ones first, since one that goes may leave another empty.
    for control in (control for control in reversed(everywhere) if control in controls):
        paragraphs = list(within(control, "p")) or [control]
        text = "\n".join(map(live_text, paragraphs))
        if not text.strip():
            _release(control, drop=drop and not (markup.tracked or file.allows))
            continue
        value = _value(control, text)
        _forget_state(control)
        if (binding := _binding(control)) and _store(file, control, binding, value):
            twins = (other for other in everywhere if other not in controls and _binding(other) == binding)
            changed += (paragraph for twin in twins for paragraph in _rewrite(twin, control, text, markup))
    return changed


def _release(control: Element, *, drop: bool) -> None:
    """Text that is deleted in one place must neither come back, nor vanish from the others."""
    if (binding := part_of(control, "dataBinding")) is not None:
        remove(binding)
    bare = not any(len(inner) for inner in control.iterfind("{*}sdtContent"))
    if drop and bare and not setting(control, "sdtPr", "lock"):
        remove(control)


def _value(control: Element, text: str) -> str:
    if (box := part_of(control, "checkbox")) is not None:
        return str(has(box, "checked")).lower()
    for kind in ("dropDownList", "comboBox"):
        if (menu := part_of(control, kind)) is not None:
            items = [(attribute(i, "displayText"), attribute(i, "value")) for i in within(menu, "listItem")]
            choices = {shown or value: value for shown, value in items}
            if kind == "dropDownList" and text not in choices:
                listed = ", ".join(list(choices)[:_MOST_CHOICES])
                raise ToolError(f'"{text}" would go into a list field, which takes only one of: {listed}.')
            menu.attrib.clear()
            return choices.get(text, text)
    return text


def _forget_state(control: Element) -> None:
    if (prompt := part_of(control, "showingPlcHdr")) is not None:
        remove(prompt)
    if (date := part_of(control, "date")) is not None:
        date.attrib.clear()


def _binding(control: Element) -> _Binding | None:
    binding = part_of(control, "dataBinding")
    if binding is None or part_of(control, "repeatingSection") is not None:
        return None
    path = attribute(binding, "xpath")
    if not path or _STEP.sub("", path):
        return path, ()
    spaces = dict(re.findall(r"""xmlns:([\w.-]+)=['"]([^'"]*)""", attribute(binding, "prefixMappings")))
    steps = (
        (bool(at), f"{{{spaces[prefix]}}}{name}" if spaces.get(prefix) else name, int(position or 1))
        for at, prefix, name, position in _STEP.findall(path)
    )
    return attribute(binding, "storeItemID").upper(), tuple(steps)


def _store(file: WordFile, control: Element, binding: _Binding, value: str) -> bool:
    """False where the data is missing, so that Word shows the control's own text."""
    (store, steps), package = binding, file.package
    if not steps:
        raise _bound_elsewhere(control)
    parts = package.linked("", _PROPERTY_STORES[store]) if store in _PROPERTY_STORES else []
    items = package.linked(file.main, "customXml")
    parts += (
        item
        for item in items
        for described in package.linked(item, "customXmlProps")
        if attribute(file.tree(described), "itemID").upper() == store
    )
    for part in parts or items:
        nodes, node = [file.tree(part)], None
        for is_attribute, name, position in steps:
            if is_attribute and node is not None and name in node.attrib:
                node.set(name, value)
                file.changing(node)
                return True
            if (node := next(iter([n for n in nodes if n.tag == name][position - 1 :]), None)) is None:
                break
            nodes = list(node)
        if node is not None:
            if len(node) or (not holds_one_value(control) and (node.text or "").startswith("<")):
                raise _bound_elsewhere(control)
            node.text = value
            node.attrib.pop("{http://www.w3.org/2001/XMLSchema-instance}nil", "")
            file.changing(node)
            return True
    return False


def _rewrite(twin: Element, control: Element, text: str, markup: Markup) -> list[Element]:
    runs = list(live_runs(twin))
    if not runs or (live_text(twin) == text and part_of(twin, "showingPlcHdr") is None):
        return []
    prompt = part_of(twin, "showingPlcHdr") is not None
    if (box := part_of(twin, "checkbox")) is not None:
        text = tick(box, _value(control, text) == "true")
    look = part_of(twin, "rPr") if prompt else runs[0].find("{*}rPr")
    paragraphs = [paragraph for run in runs for paragraph in run.iterancestors("{*}p")]
    markup.put(markup.runs(text, look), runs[-1], after=True)
    for run in runs:
        markup.delete(run)
    _forget_state(twin)
    return paragraphs


def _bound_elsewhere(control: Element) -> ToolError:
    return ToolError(
        f'The content control "{name_of(control)}" takes its text from data that cannot be changed here, '
        "so Word would undo the edit. Ask the user to change it in Word."
    )
