"""Adds a signer to a model that was installed before its signature could be checked."""

import hashlib
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from localagent.catalog.draft import Draft
from localagent.catalog.keys import key_id
from localagent.catalog.library import Installed
from localagent.catalog.record import Part, Signed
from localagent.catalog.signature import SignatureError
from localagent.contracts.user import User
from localagent.vault.signers import Signer


def signed_by(signer: Signer | None) -> Signed | None:
    return Signed(signer.name, key_id(signer)) if signer else None


class _Rehearsal(Draft):
    """Hashes what an import would seal, and writes nothing."""

    def __init__(self, model: Installed, user: User) -> None:
        self.slot, self.record, self._user = model.slot, model.record, user

    def require_space(self, total: int) -> None:
        pass

    def seal(self, blob: str, chunks: Iterable[bytes | memoryview], label: str, total: int) -> Part:
        digest, size = hashlib.sha256(), 0
        with self._user.progress(f"Comparing with the installed {self.record.name}", total) as report:
            for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
                report(size)
        return Part(blob, size, digest.hexdigest())


def vouch_for(model: Installed, signer: Signer, fill: Callable[[Draft], list[Part]], user: User) -> Installed:
    """The same path, size and time do not show that the sealed bytes are the signed ones. Their hashes do."""
    if [part.sha256 for part in fill(_Rehearsal(model, user))] != [
        part.sha256 for part in model.record.parts
    ]:
        raise SignatureError(
            f"The installed {model.name} was not made from the files that are signed. "
            f"Run `localagent models remove {model.name}`, then import it again."
        )
    record = replace(model.record, signed=signed_by(signer))
    model.slot.write(record)
    return Installed(model.slot, record)
