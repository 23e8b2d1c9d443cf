"""A master key that only this machine's TPM can give back."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from localagent.contracts.errors import VaultError

if TYPE_CHECKING:
    from localagent.vault.record import Bound

DEADLINE_SECONDS = 30.0
"""For a whole operation. A discrete chip can take many seconds to make an RSA key."""


class TpmError(VaultError):
    """The message is a clause, to which the caller adds the next step."""


class OtherTpmError(TpmError):
    def __init__(self) -> None:
        super().__init__(
            "this TPM is not the one that holds the key: the vault comes from another machine, "
            "or the TPM was cleared or replaced"
        )


class SilentTpmError(TpmError):
    def __init__(self) -> None:
        super().__init__(f"the TPM did not answer within {DEADLINE_SECONDS:g} seconds (restart the machine)")


def place(name: str) -> str:
    if sys.platform == "win32":
        found = name
    else:
        from localagent.vault.tpm_tools import connection

        found = connection()
    return found


def bind(name: str, master: bytes) -> "Bound":
    try:
        bound = _wrap(name, master)
        # Other ways in are dropped on the strength of this one, so it is shown to work first.
        if release(name, bound) != master:
            raise TpmError("the TPM accepts a key and gives back another")
    except TpmError:
        with suppress(TpmError):
            forget(name)
        raise
    return bound


def _wrap(name: str, master: bytes) -> "Bound":
    if sys.platform == "win32":
        from localagent.vault.tpm_windows import wrap

        bound = wrap(name, master)
    else:
        from localagent.vault.tpm_tools import seal

        bound = seal(master)
    return bound


def release(name: str, bound: "Bound") -> bytes:
    if sys.platform == "win32":
        from localagent.vault.tpm_windows import unwrap

        master = unwrap(name, bound)
    else:
        from localagent.vault.tpm_tools import unseal

        master = unseal(bound)
    return master


def forget(name: str) -> None:
    """Only Windows keeps anything outside the vault's record."""
    if sys.platform == "win32":
        from localagent.vault.tpm_windows import delete

        delete(name)
