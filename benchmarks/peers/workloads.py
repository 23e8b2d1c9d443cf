"""The kinds of request. Every contender gets the same ones in a round, and none gets any in two rounds."""

from dataclasses import dataclass

WORKLOADS = ("load", "restart", "resume", "calls", "rewrite", "prose")
STARTS = WORKLOADS[:3]
"""Each of these is timed from the start of a process to one token."""
MOST_ROUNDS = 5
_WRITER = "You are a careful assistant."
_GREETINGS = ("Hi", "Hello", "Hey", "Morning", "Evening")
_QUESTIONS = ("first", "last", "longest", "shortest", "oddest")

Rewrite = tuple[str, str, str]
"""A file's name, a few small changes to make, and its text of about 200 tokens."""


def tool(name: str, description: str, **arguments: str) -> dict:
    properties = {key: {"type": "string", "description": text} for key, text in arguments.items()}
    parameters = {"type": "object", "properties": properties, "required": list(arguments)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


@dataclass(frozen=True)
class Ask:
    """One greedy request with thinking off."""

    system: str
    user: str
    max_tokens: int
    tools: tuple[dict, ...] = ()
    earlier: str = ""
    """The user's message in an earlier turn."""

    @property
    def messages(self) -> list[dict]:
        turn = [("user", self.earlier), ("assistant", "Noted.")] if self.earlier else []
        parts = [("system", self.system), *turn, ("user", self.user)]
        return [{"role": role, "content": content} for role, content in parts]


WARM_PLAIN = Ask(_WRITER, "Greet me.", 4)
"""Untimed. It leaves in the cache the fixed prefix that the requests without tools share."""


@dataclass(frozen=True)
class Requests:
    """The content of the workloads. Each of `after_restart`, `calls`, `rewrites` and `topics` is by round."""

    agent: str
    tools: tuple[dict, ...]
    warm_up: str
    after_restart: tuple[str, ...]
    calls: tuple[tuple[str, ...], ...]
    rewrites: tuple[Rewrite, ...]
    topics: tuple[str, ...]
    trial_calls: tuple[str, ...]
    trial_rewrite: Rewrite
    trial_topic: str
    conversation: str = ""
    """The long message that `resume` goes on from."""

    @property
    def warm_tools(self) -> Ask:
        """Untimed, and long enough for a whole call, so that every part of making one has run."""
        return self._task(self.warm_up, 48)

    @property
    def trial(self) -> dict[str, list[Ask]]:
        """Half-size work on which llama-server's drafting configurations compete for a place."""
        return {
            "calls": [self._task(task) for task in self.trial_calls],
            "rewrite": [_rewrite(*self.trial_rewrite)],
            "prose": [prose(self.trial_topic, 50)],
        }

    def round(self, index: int) -> dict[str, list[Ask]]:
        greeting, question = _GREETINGS[index], f"Which entry is the {_QUESTIONS[index]}?"
        return {
            # No cache holds this prompt. The switch drops the long preamble of SmolLM3's template.
            "load": [Ask(f"{greeting} /system_override", greeting, 1)],
            # A limit of one token makes the first token visible even where calls are sent whole.
            "restart": [self._task(self.after_restart[index], 1)],
            "resume": [Ask(_WRITER, question, 1, earlier=self.conversation)],
            "calls": [self._task(task) for task in self.calls[index]],
            "rewrite": [_rewrite(*self.rewrites[index])],
            "prose": [prose(self.topics[index], 100)],
        }

    def _task(self, task: str, max_tokens: int = 96) -> Ask:
        return Ask(self.agent, task, max_tokens, self.tools)


def _rewrite(name: str, change: str, text: str) -> Ask:
    return Ask(
        _WRITER, f"Here is {name}:\n\n{text}\n{change} Reply with the whole file and nothing else.", 400
    )


def prose(topic: str, max_tokens: int) -> Ask:
    return Ask(_WRITER, f"Write about 300 words of plain prose on {topic}.", max_tokens)
