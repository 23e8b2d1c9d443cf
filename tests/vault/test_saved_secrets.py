"""Keys and passphrases that were saved with Notepad or PowerShell."""

import io

import pytest

from localagent.config.userfiles import secret_lines
from tests.support.keyring_people import Person

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be"]
WORDS = " pâss 上\u0a00\u0100 "
"""In UTF-16, some of these hold the byte of a line end."""


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_key_file_opens_the_vault_after_notepad_saved_it(key, folders, encoding):
    made = key()
    [file] = folders.keys.glob("*.key")
    file.write_bytes(f"\ufeff{file.read_text().strip()}\r\n".encode(encoding))
    assert key() == made


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_piped_passphrase_can_be_typed_afterwards(vault, key, encoding):
    made = key()
    vault("protect", "--passphrase", input=f"\ufeff{WORDS}\r\n".encode(encoding))
    assert key(Person(WORDS)) == made


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_recovery_key_and_a_new_passphrase_come_from_one_file(vault, key, encoding):
    made = key()
    recovery = vault("recovery-key").strip()
    vault("recover", "--passphrase", input=f"\ufeff{recovery}\r\n{WORDS}".encode(encoding))
    assert key(Person(WORDS)) == made


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_a_passphrase_in_an_unnamed_encoding_is_not_guessed_at(vault, key, encoding):
    made = key()
    assert "Save it as UTF-8" in vault("protect", "--passphrase", input="pâss\n".encode(encoding), fails=True)
    assert key() == made


def test_nothing_past_the_line_is_read():
    pipe = io.BytesIO(b"\nnext")
    assert (next(secret_lines(pipe, 99)), pipe.read()) == ("", b"next")
