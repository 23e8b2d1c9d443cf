"""The slow checks of a session's files, which wait until a step is about to leave."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from localagent.contracts.errors import WithheldError
from localagent.contracts.messages import Message
from localagent.privacy.globs import ANY_NAME
from localagent.privacy.locality import ANY_FILE, Locality, touching
from localagent.privacy.placeholders import texts
from localagent.privacy.whole_file import WholeFile, standing_in
from localagent.workspace.workspace import stamp


@dataclass
class _Job:
    """What the parts of a bulk job have settled so far."""

    during: tuple[str, int] = ("", -1)
    """The session, and its count of messages."""
    cleared: set[str] = field(default_factory=set)
    values: dict[str, str] = field(default_factory=dict)
    """Of all its files, since one file can show what a value in another is."""


class Review:
    """Reads the whole of each file that a session touched, before one of its steps leaves."""

    def __init__(self, locality: Locality) -> None:
        self._locality = locality
        self._read: dict[Path, WholeFile] = {}
        self._compared: set[tuple[Path, str]] = set()
        """Each file with each result of a tool, once what they share is among the masked values."""
        self._job = _Job()

    def check(
        self, session: str, messages: Sequence[Message], excerpts: Sequence[str], source: str = ""
    ) -> dict[str, str]:
        """The values that only the files give away, which the session's masked values now include.

        `excerpts` are texts from the files that are no tool's result. A private file keeps the session local,
        and withholds a request that has none. With a `source`, they are that file's part of a bulk job, which
        checks each of the other files only once.
        """
        locality, results = self._locality, dict(_results(messages))
        values: dict[str, str] = {}
        compared, cleared = set[tuple[Path, str]](), set[str]()
        touched = [entry.partition("\0") for entry in locality.touched(session)]
        # A session gains no message during a job, and at least one between two.
        if self._job.during != (session, len(messages)) or all(name != source for _, _, name in touched):
            self._job = _Job((session, len(messages)))
        job = self._job
        job.cleared.discard(source)
        for folder, _, name in touched:
            if name == ANY_FILE or name.endswith(ANY_NAME) or (source and name in job.cleared):
                continue
            files, path = locality.files(Path(folder)), Path(name)
            if not (why := files.why(path, walk=True)):
                whole = self._whole(path)
                for result in (result for result in results if (path, result) not in self._compared):
                    values |= whole.shown_in(result, results[result])
                    compared.add((path, result))
                for excerpt in excerpts:
                    values |= whole.shown_in(excerpt, source)
                job.values |= whole.values
                named = (files.by_name(path / attachment) for attachment in whole.attachments)
                why = (whole.credentials or next(filter(None, named), "")) * (not files.is_exception(path))
            if why:
                reason = touching(Path(folder), path, why)
                if not session:
                    raise WithheldError(f"This call stays local, because {reason}.")
                locality.table.note_private(session, reason)
                return {}
            cleared.add(name)
        for excerpt in excerpts:
            values |= standing_in(job.values, excerpt)
        said = "\n".join(text for message in messages for text in (*texts(message), message.context))
        for secrets in map(locality.secrets, locality.workspaces(session)):
            secrets.learn()
            values |= dict.fromkeys(secrets.found_in(said), "KEY")
        locality.table.extend(session, "masked", values)
        self._compared |= compared
        job.cleared |= cleared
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
