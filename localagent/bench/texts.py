"""The built-in workloads' text. It is model-written, and holds nothing that the privacy gate would mask."""

import random

from localagent.contracts.messages import Json, ToolSpec

CHAT_SYSTEM = "You are a helpful assistant. Answer in one full paragraph."
CHAT = (
    "Explain why the sky is blue.",
    "How does a refrigerator keep food cold?",
    "Describe how to plan a week of meals on a small budget.",
    "What is the difference between a process and a thread?",
    "Give me advice on preparing for a job interview.",
    "Why do the seasons change?",
    "Explain what a database index is good for.",
    "How should I look after a bicycle in winter?",
)

LONG = (
    "Describe the style of these notes in one full paragraph.",
    "Which people appear in the notes, and what do they do?",
    "Write a short story that could follow from the notes.",
    "Which places do the notes mention? Describe each.",
)
# Each word is one token in common vocabularies, so the length can be set without a tokeniser.
_SENTENCE = (
    "The One Our That Her His",
    "old young new quiet good tall",
    "teacher doctor driver farmer writer friend child cook",
    "found left carried sold took made moved saw",
    "a the some another",
    "small large red heavy simple broken clean green",
    "box letter table book map key chair picture",
    "near behind inside under beside outside",
    "the",
    "house river market school garden station bridge office",
    "today yesterday again later first early",
)

_TEXT: Json = {"type": "string"}


def _object(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


TOOLS_SYSTEM = "Answer each request with one tool call and nothing else."
TOOL_SPECS = (
    ToolSpec(
        "get_weather",
        "Get the weather in a city.",
        _object(city=_TEXT, unit={"type": "string", "enum": ["celsius", "fahrenheit"]}),
    ),
    ToolSpec("set_timer", "Start a timer.", _object(minutes={"type": "integer"}, label=_TEXT)),
    ToolSpec("find_file", "Find a file by its name.", _object(name=_TEXT)),
)
TOOLS = (
    "What is the weather in Lisbon, in celsius?",
    "Set a timer of 12 minutes for the pasta.",
    "Where is the file budget.xlsx?",
    "How warm is it in Denver, in fahrenheit?",
    "Remind me about the laundry in 45 minutes.",
    "Find the file called minutes.docx.",
)

STRUCTURED_SYSTEM = "Turn the order into JSON with the keys item, quantity and urgent."
ORDER = _object(item=_TEXT, quantity={"type": "integer"}, urgent={"type": "boolean"})
STRUCTURED = (
    "We need 4 office chairs, and we need them today.",
    "Please send 12 notebooks when you get a chance.",
    "The printer is empty: get 2 toner cartridges at once.",
    "Next month we could use 30 paper cups.",
)

AGENT_TASK = "The file notes.txt names a new port. Read it, then change the port in server.ini to that one."
AGENT_FILES = {
    "notes.txt": "The server keeps its name and its workers.\nFrom Monday on it must listen on port 9140.\n",
    "server.ini": "[server]\nname = shop\nport = 8080\nworkers = 4\n",
}
AGENT_RESULT = "server.ini", AGENT_FILES["server.ini"].replace("8080", "9140")


def notes(tokens: int) -> str:
    """About `tokens` of plain sentences, the same on every run."""
    chance, choices = random.Random(0), [words.split() for words in _SENTENCE]
    count = max(tokens // (len(choices) + 1), 1)
    return " ".join(" ".join(map(chance.choice, choices)) + "." for _ in range(count))
