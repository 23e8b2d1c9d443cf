"""The slow checks of a session's files, which wait until a step is about to leave."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from localagent.contracts.errors import WithheldError
from localagent.contracts.messages import Message
from localagent.privacy.globs import ANY_NAME
from localagent.privacy.locality import ANY_FILE, Locality, touching
from localagent.privacy.placeholders import texts
from localagent.privacy.whole_file import WholeFile
from localagent.workspace.workspace import stamp


class Review:
    """Reads the whole of each file that a session touched, before one of its steps leaves."""

    def __init__(self, locality: Locality) -> None:
        self._locality = locality
        self._read: dict[Path, WholeFile] = {}
        self._compared: set[tuple[Path, str]] = set()
        """Each file with each result of a tool, once what they share is among the masked values."""

    def check(self, session: str, messages: Sequence[Message], excerpts: Sequence[str]) -> dict[str, str]:
        """The values that only the files give away, which the session's masked values now include.

        `excerpts` are texts from the files that are no tool's result. A private file keeps the session local,
        and withholds a request that has none.
        """
        locality, results = self._locality, dict(_results(messages))
        values: dict[str, str] = {}
        compared = set()
        for folder, _, name in (entry.partition("\0") for entry in locality.touched(session)):
            if name == ANY_FILE or name.endswith(ANY_NAME):
                continue
            files, path = locality.files(Path(folder)), Path(name)
            if not (why := files.why(path, walk=True)):
                whole = self._whole(path)
                for result in (result for result in results if (path, result) not in self._compared):
                    values |= whole.shown_in(result, results[result])
                    compared.add((path, result))
                for excerpt in excerpts:
                    values |= whole.shown_in(excerpt, "")
                named = (files.by_name(path / attachment) for attachment in whole.attachments)
                why = (whole.credentials or next(filter(None, named), "")) * (not files.is_exception(path))
            if why:
                reason = touching(Path(folder), path, why)
                if not session:
                    raise WithheldError(f"This call stays local, because {reason}.")
                locality.table.note_private(session, reason)
                return {}
        said = "\n".join(text for message in messages for text in (*texts(message), message.context))
        for secrets in map(locality.secrets, locality.workspaces(session)):
            secrets.learn()
            values |= dict.fromkeys(secrets.found_in(said), "KEY")
        locality.table.extend(session, "masked", values)
        self._compared |= compared
        return values

    def _whole(self, path: Path) -> WholeFile:
        if not (known := self._read.get(path)) or not known.settled or known.stamp != stamp(path):
            self._read[path] = WholeFile(path, self._locality.sources)
        return self._read[path]


def _results(messages: Sequence[Message]) -> Iterator[tuple[str, str]]:
    """Each result of a tool, with the text of the calls before it."""
    calls = ""
    for message in messages:
        if message.role == "tool":
            yield message.text, calls
        else:
            calls = "\n".join(texts(message))
