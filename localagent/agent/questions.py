"""The short questions that a small model is asked about its task, apart from the conversation.

Among the tools and the files it gives the same answer to every task. So each question has a prompt of its
own, with worked examples as turns, which is cached like any other. No answer takes a tool away.
"""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

from localagent.contracts.generation import Request, Sampling
from localagent.contracts.messages import Json, Message

Goal = Literal["read", "calculate", "modify", "create", "move", "delete", "run", "remember"]
QUESTIONS: tuple[Goal, ...] = ("read", "calculate")
CHANGES: tuple[Goal, ...] = ("modify", "create", "move", "delete")
Ask = Callable[[Request], Awaitable[str]]
"""Puts a request to the task's model. It gives the text of the reply, or nothing if that was cut short."""

_Choice = TypeVar("_Choice", bound=str)
_END = 400
"""An order stands before or after pasted text."""


@dataclass(frozen=True)
class Question:
    instructions: str
    examples: Sequence[tuple[str, str]]

    async def put(self, ask: Ask, text: str, max_tokens: int, schema: Json | None = None) -> str:
        turns = [Message("system", self.instructions)]
        for asked, answer in self.examples:
            turns += (Message("user", asked), Message("assistant", answer))
        return await ask(
            Request(
                (*turns, Message("user", text)),
                schema=schema,
                sampling=Sampling(temperature=0, presence_penalty=0),
                max_tokens=max_tokens,
                aside=True,
            )
        )

    async def choose(self, ask: Ask, text: str, choices: Sequence[_Choice]) -> _Choice | None:
        """None where the model gives no answer."""
        reply = await self.put(ask, text, 8, {"enum": list(choices)})
        return next((choice for choice in choices if choice in reply), None)


def _to_label(task: str) -> str:
    return f"Request: {task if len(task) <= 2 * _END else f'{task[:_END]} … {task[-_END:]}'}\nLabel?"


def _labelling(instructions: str, examples: dict[str, str]) -> Question:
    return Question(instructions, [(_to_label(task), f'"{label}"') for task, label in examples.items()])


_GOAL = _labelling(
    """\
An assistant works with the user's files. Label each request to it, in any language. Do not carry it out.
"read": the user wants to know something. Looking, finding and checking change no file.
"calculate": the user wants to know a figure that takes arithmetic, or to compare costs. No file changes.
"modify": the user wants something in a file changed, added or taken out.
"create": the user wants something written or saved to a new file.
"move": the user wants files renamed, moved or copied.
"delete": the user wants whole files removed.
"run": the user wants a program run.
"remember": the user wants the assistant itself to keep a fact or a rule in mind from now on.""",
    {
        "When is my dentist appointment?": "read",
        "Set the timeout in db.yaml to 30": "modify",
        "Ich brauche die Nummer vom Vermieter.": "read",
        "Apunta pan en mi lista de la compra": "modify",
        "Calcule le total de ventes.xlsx.": "calculate",
        "Look up the fee in offer.pdf, then put it in a note, fees.txt": "create",
        "The job crashed. Go through a.log and tell me why.": "read",
        "The old photos can go.": "delete",
        "Can I remove old.log?": "read",
        "Start make": "run",
        "Merk dir, dass ich freitags nicht arbeite.": "remember",
        "Die Fotos gehören in den Ordner Urlaub.": "move",
        "Welche Version steht in a.cfg? Erhöhe sie.": "modify",
        "Suma las horas de mayo y escríbelas en horas.txt": "create",
        "Según plan.md, ¿quién firma?": "read",
        "Uma has left, so take her off staff.csv": "modify",
        "Sieh die Briefe durch und schreibe die Termine in termine.md": "create",
        "For the future: my office is room 12.": "remember",
        "b.txt devrait s'appeler bilan.txt": "move",
        "The first heading in a.md should be called Notes": "modify",
        "Add up my bills, they are in the post folder.": "calculate",
        "a1.pdf is the May bill. Rename it to say so.": "move",
        "Eva worked 14 hours. What is she due, at the rate in her contract?": "calculate",
        "What is the monthly fee in gym.pdf?": "read",
    },
)

_EXTENT = _labelling(
    """\
Label each request about a long document, in any language. Do not carry it out.
"one": it asks for one fact, which stands in one place.
"all": it asks for a summary, or for every item of some kind.""",
    {
        "When does the lease end?": "one",
        "What is report.pdf about?": "all",
        "Welche Fristen nennt die Ausschreibung?": "all",
        "¿Cuánto es la fianza según el contrato?": "one",
        "Someone broke a chair. What does the manual say we should do?": "one",
        "Quels sont les risques cités dans l'étude ?": "all",
    },
)

_TELLING = _labelling(
    'Label each request, in any language. "tells": it gives a fact or rule to keep. "asks": it asks for one.',
    {
        "Remember that I am left-handed.": "tells",
        "Wie hieß noch mal mein Zahnarzt?": "asks",
        "Recuerda que mi coche es azul.": "tells",
        "Remind me what my shoe size is.": "asks",
        "Can you keep in mind that I leave at 4?": "tells",
    },
)

_PLACING = _labelling(
    'Label each request, in any language. "folder": it says "this folder" or "this project". "general": not.',
    {
        "Recuerda que vivo en Vigo.": "general",
        "Merk dir: In diesem Projekt sind alle Preise netto.": "folder",
        "Remember that the files in this folder are drafts.": "folder",
        "Запомни, что я работаю в банке.": "general",
        "Retiens que mon chef s'appelle Luc.": "general",
    },
)

_COPYING = _labelling(
    """\
Each request, in any language, makes a new document from a file. Label it. Do not carry it out.
"same": the new document has the file's text as it is, in another format.
"new": its text is to be written, shortened, translated or otherwise changed.""",
    {
        "I need agenda.md as a Word file, agenda.docx.": "same",
        "Write a reply to offer.txt, and save it as reply.docx": "new",
        "Fasse bericht.md auf einer Seite zusammen, als kurz.pdf": "new",
        "Pasa carta.txt a PDF: carta.pdf": "same",
        "Traduis avis.md en anglais dans notice.pdf": "new",
        "Make rules.pdf out of rules.md, so that I can print it.": "same",
    },
)

_REPLY = Question(
    'Label an assistant\'s reply, in any language. Say only "announces" if it merely says what it is about '
    'to do. Say only "answers" if it gives an answer, or says why it cannot.',
    [
        ("Request: Was steht in plan.md?\nReply: Ich sehe mir die Datei gleich an.", "announces"),
        ("Request: Is a.txt in this folder?\nReply: Yes, it is in the list of files.", "answers"),
    ],
)

_CHARTS = ("bar", "line", "pie", "scatter")
_CHART = _labelling(
    'Label each request, in any language, with the chart that it wants: "bar", "line", "pie" or "scatter".',
    {
        "Plot how the visits went over the year, as v.png": "line",
        "Ein Tortendiagramm der Stimmen, bitte.": "pie",
        "Chart the hours of each team in h.svg": "bar",
        "Un nuage de points : taille contre poids": "scatter",
    },
)

_IN_A_WORKBOOK = _labelling(
    """\
Label each request about a spreadsheet, in any language. Do not carry it out.
"cells": it wants values, formulas, rows or columns.
"chart": it wants a chart, a graph or a diagram.""",
    {
        "Add a column with each team's share to hours.xlsx": "cells",
        "Füge in Umsatz.xlsx ein Diagramm der Monate ein.": "chart",
        "Guarda las filas de mayo en mayo.xlsx": "cells",
        "I'd like to see the votes as a pie, in the workbook.": "chart",
        "Le loyer passe à 900.": "cells",
    },
)


def _to_track(task: str) -> str:
    return _to_label(task).removesuffix("Label?") + "Does it mention tracking the changes?"


# Asked for a label such as "plain" or "tracked", it calls every edit tracked.
_TRACKING = Question(
    "Say whether a request, in any language, itself mentions Word's feature Track Changes (redlining, "
    "revision marks). Most do not.",
    [
        (_to_track("The fee in offer.docx has gone from 80 to 90. Please change it."), '"no"'),
        (_to_track("Ändere das Datum im Vertrag, bitte im Änderungsmodus."), '"yes"'),
        (_to_track("Corrige el nombre en carta.docx, que la tienen que ver hoy."), '"no"'),
        (_to_track("Make the deposit 500 in lease.docx, as a tracked change."), '"yes"'),
        (_to_track("Im Protokoll muss es Mai statt Juni heißen."), '"no"'),
    ],
)


def _to_add(task: str, column: str) -> str:
    return _to_label(task).removesuffix("Label?") + f"Several rows match. Should their {column} be added up?"


_ADDING = Question(
    "Say whether a request, in any language, wants one sum of all the rows that match it.",
    [
        (_to_add("What is the price of a tarp?", "Price"), '"no"'),
        (_to_add("Wie viele Stunden hatte das Team im Mai?", "Stunden"), '"yes"'),
        (_to_add("List the amounts of the open bills.", "Amount"), '"no"'),
        (_to_add("What were our costs in Leeds last year?", "Costs"), '"yes"'),
        (_to_add("¿Cuál fue el importe más alto de junio?", "Importe"), '"no"'),
    ],
)

_SORTING = _labelling(
    """\
Each request, in any language, moves files. Label it. Do not carry it out.
"type", "year" or "month": all of a folder is to be sorted into subfolders by that.
"other": anything else, such as moving some files, renaming, or sorting by what the files say.""",
    {
        "Move the two contracts in inbox to legal.": "other",
        "Range le dossier Photos par année.": "year",
        "Tidy up Desktop, with a folder for each kind of file.": "type",
        "Sortiere die Briefe nach Absender.": "other",
        "Ordena la carpeta Fotos por mes.": "month",
        "Put the PDFs from inbox into papers, and leave the rest.": "other",
        "Separa los archivos de Varios según su formato.": "type",
    },
)

_NAMING = Question(
    "Each request, in any language, gives the name of a file. Copy the whole name, and no other word.",
    [
        ("Request: Write it up and save it as Board minutes May.docx", '"Board minutes May.docx"'),
        ("Request: Schreib die Summe in die Datei summe.txt", '"summe.txt"'),
        ("Request: Put the late ones in a new file called late.csv", '"late.csv"'),
        ("Request: Guárdalo como lista de precios.xlsx", '"lista de precios.xlsx"'),
        ("Request: Copy Uma's tasks to uma.md", '"uma.md"'),
    ],
)
_MOST_WORDS = 6
_BEFORE_A_NAME = re.compile(r"""[\n:;"“”„«»`]|[,.!?] |(?<!\w)['‘(]""")

_TARGETS = Question(
    "Say which of the files the request wants changed. Leave out those that are only read. "
    "Reply with a JSON list.",
    [
        ("Request: Copy the fee from offer.txt into fees.md.\nFiles: offer.txt, fees.md", '["fees.md"]'),
        ("Request: Ersetze Mai durch Juni in a.txt und b.txt.\nFiles: a.txt, b.txt", '["a.txt", "b.txt"]'),
        ("Request: Corrige plan.md según lo que dice el correo.\nFiles: plan.md, correo.txt", '["plan.md"]'),
        ("Request: Fix the year in a.ini, but leave b.ini as it is.\nFiles: a.ini, b.ini", '["a.ini"]'),
    ],
)


def _to_check(task: str, old: str, new: str) -> str:
    return f"Request: {task}\nBefore: {old}\nAfter: {new}\nDoes the request ask for this change?"


_ASKED = Question(
    "A file was edited for a request. Say whether the request, in any language, asks for one change.",
    [
        (_to_check("Schalte den Ton aus und die Sprache auf de.", "sound: on", "sound: off"), '"yes"'),
        (_to_check("Schalte den Ton aus und die Sprache auf de.", "subtitles: on", "subtitles: off"), '"no"'),
        (_to_check("Ann's room is now 12, not 8.", "Tom, room 9", "Tom, room 13"), '"no"'),
        (_to_check("Sube un 10 % todos los precios.", "tea = 3.00", "tea = 3.30"), '"yes"'),
    ],
)


async def is_asked_for(task: str, old: str, new: str, ask: Ask) -> bool:
    """Whether `task` wants the line `old` to become `new`."""
    return await _ASKED.choose(ask, _to_check(task, old, new), ("yes", "no")) != "no"


async def goal_of(task: str, ask: Ask, *, but: Goal | None = None) -> Goal | None:
    """None where the model gives no label."""
    goals: list[Goal] = [goal for goal in get_args(Goal) if goal != but]
    return await _GOAL.choose(ask, _to_label(task), goals)


async def scope_of(task: str, ask: Ask) -> Literal["user", "workspace", ""]:
    """Where the note holds that `task` wants kept. Empty for a question, which can get that label too."""
    if await _TELLING.choose(ask, _to_label(task), ("tells", "asks")) != "tells":
        return ""
    place = await _PLACING.choose(ask, _to_label(task), ("general", "folder"))
    return "workspace" if place == "folder" else "user"


async def wants_all(task: str, ask: Ask) -> bool:
    """Whether only the whole of a document can answer `task`."""
    return await _EXTENT.choose(ask, _to_label(task), ("one", "all")) == "all"


async def whole_name(task: str, end: str, ask: Ask) -> str:
    """The name in `task` that ends in the word `end`. Only quotes, or the model, can say where it begins."""
    before, _, after = task.partition(end)
    start = max((found.end() for found in _BEFORE_A_NAME.finditer(before)), default=0)
    words = before[start:].split()
    if not (words and before.endswith(" ")):
        return end
    if start and before[start - 1] in "\"“„«`'‘" and after.lstrip()[:1] in [*"\"”“»`'’"]:
        return " ".join([*words, end])
    names = [
        " ".join([*words[len(words) - count :], end]) for count in range(min(len(words), _MOST_WORDS) + 1)
    ]
    reply = await _NAMING.put(ask, f"Request: {before[-_END:]}{end}", 8 + len(names[-1]), {"enum": names})
    with suppress(ValueError):
        return name if (name := json.loads(reply)) in names else end
    return end


async def wants_chart(task: str, ask: Ask) -> bool:
    return await _IN_A_WORKBOOK.choose(ask, _to_label(task), ("cells", "chart")) == "chart"


async def wants_tracking(task: str, ask: Ask) -> bool:
    return await _TRACKING.choose(ask, _to_track(task), ("no", "yes")) == "yes"


async def wants_sum(task: str, column: str, ask: Ask) -> bool:
    """Whether `task` wants the total of `column` over the rows that it is about."""
    return await _ADDING.choose(ask, _to_add(task, column), ("no", "yes")) == "yes"


async def sorted_by(task: str, ask: Ask) -> str:
    """The placeholder of `organize` by which `task` wants a whole folder sorted, if it does."""
    key = await _SORTING.choose(ask, _to_label(task), ("other", "type", "year", "month"))
    return {"type": "{type}", "year": "{year}", "month": "{year}-{month}"}.get(key or "", "")


async def only_converts(task: str, ask: Ask) -> bool:
    """Whether `task` wants a file's text as it is, in another format."""
    return await _COPYING.choose(ask, _to_label(task), ("same", "new")) == "same"


async def is_an_answer(task: str, reply: str, ask: Ask) -> bool:
    """It takes no schema, which not every endpoint has, and leaves room for a model that reasons."""
    label = await _REPLY.put(ask, f"Request: {task[-_END:]}\nReply: {reply}", 400)
    return label.strip(" \n\"'.*").lower() == "answers"


async def chart_kind(task: str, ask: Ask) -> str:
    """Empty where the model gives none."""
    return await _CHART.choose(ask, _to_label(task), _CHARTS) or ""


async def targets_of(task: str, files: Sequence[str], ask: Ask) -> list[str]:
    """Those of `files` that `task` wants changed."""
    if len(files) < 2:
        return list(files)
    schema = {"type": "array", "items": {"enum": list(files)}, "minItems": 1, "maxItems": len(files)}
    chosen = await _TARGETS.put(ask, f"Request: {task}\nFiles: {', '.join(files)}", 200, schema)
    return [name for name in files if json.dumps(name, ensure_ascii=False) in chosen]
