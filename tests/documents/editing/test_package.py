import io
import struct
import zipfile

import docx
import pytest

from localagent.contracts.errors import ToolError
from localagent.documents.archive import COMPOUND, ENCRYPTED
from localagent.documents.editing import guards
from localagent.documents.editing.package import EditedPackage
from tests.support.word import packed, parts_of


class Pipe(io.BytesIO):
    """Makes zipfile put each part's sizes after its data, as LibreOffice does."""

    def seek(self, *_):
        raise OSError


@pytest.fixture(scope="module")
def parts():
    docx.Document().save(file := io.BytesIO())
    return parts_of(file.getvalue()) | {"word/media/größe.bin": b"\0" * 999, "word/vbaProject.bin": b"macro"}


@pytest.mark.parametrize("file", [io.BytesIO, Pipe])
def test_untouched_parts_keep_their_order_and_are_not_packed_again(parts, file):
    data = packed(parts, file())
    package = EditedPackage(data, "a.docx")
    assert package.saved() == data
    package.put("WORD/document.xml", b"<new/>")
    saved = package.saved()
    assert list(parts_of(saved).items()) == list((parts | {"word/document.xml": b"<new/>"}).items())
    before, after = (zipfile.ZipFile(io.BytesIO(each)).getinfo("word/styles.xml") for each in (data, saved))
    assert (before.compress_size, before.date_time) == (after.compress_size, after.date_time)


def test_a_part_is_added_and_removed_with_its_type_and_links(parts):
    package = EditedPackage(packed(parts), "a.docx")
    name = package.free_name("word/theme/theme{}.xml")
    package.put(name, b"<theme/>", "application/x-theme")
    key = package.link("word/document.xml", "theme", name)
    address = package.link(name, "hyperlink", "https://example.org/?a&b", external=True)
    top = package.link("", "http://example.org/own", name)
    package = EditedPackage(package.saved(), "a.docx")
    assert package.links("word/document.xml")[key] == ("theme", "word/theme/theme2.xml")
    assert package.links("")[top] == ("own", name)
    assert package.links(name)[address] == ("external", "https://example.org/?a&b")
    assert package.content_type(name) == "application/x-theme"
    assert docx.Document(io.BytesIO(package.saved())).part.rels[key].target_ref == "theme/theme2.xml"
    package.remove(name)
    after = parts_of(package.saved())
    assert list(after) == list(parts)
    assert not any(b"theme2" in content for content in after.values())


def test_a_tree_with_entities_is_not_written_back(parts):
    entities = b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'
    package = EditedPackage(packed(parts | {"a.xml": entities}), "a.docx")
    with pytest.raises(ToolError, match="damaged"):
        package.put("a.xml", package.xml("a.xml"))


def test_a_part_that_claims_the_bytes_of_others_is_refused():
    data = bytearray(packed({"a": b"a" * 99, "b": b"b" * 99}))
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + 20, len(data))
    with pytest.raises(ToolError, match="damaged"):
        EditedPackage(bytes(data), "a.docx")


def test_files_that_cannot_be_changed_are_refused_by_name(parts):
    refusals = {
        "locked with a password": COMPOUND + bytes(999) + ENCRYPTED,
        "old Office format": COMPOUND + bytes(999),
        "not the Office file": b"<html>",
        "digitally signed": packed(parts | {"_xmlsignatures/sig1.xml": b"<Signature/>"}),
        "archive bomb": packed({"word/document.xml": bytes(17 << 20)}),
        "damaged": packed(parts)[:-99],
    }
    for reason, data in refusals.items():
        with pytest.raises(ToolError, match=f"a.docx .*{reason}"):
            guards.open_for_editing(data, "a.docx")
    assert "word/vbaProject.bin" in guards.open_for_editing(packed(parts), "a.docm")


@pytest.mark.parametrize(
    ("name", "owner"),
    [
        ("letter.docx", "~$letter.docx"),
        ("letters.docx", "~$etters.docx"),
        ("contract 2.docm", "~$ntract 2.docm"),
        ("accounts.xlsx", "~$accounts.xlsx"),
        ("accounts.xlsx", ".~lock.accounts.xlsx#"),
    ],
)
def test_a_file_that_is_open_is_refused(tmp_path, name, owner):
    (tmp_path / name).touch()
    (tmp_path / "~$counts.xlsx").touch()
    guards.check_closed(tmp_path / name, name)
    (tmp_path / owner).touch()
    with pytest.raises(ToolError, match=f"{name} is open in") as refusal:
        guards.check_closed(tmp_path / name, name)
    assert owner in str(refusal.value)


@pytest.mark.windows
def test_a_file_that_is_not_shared_for_writing_is_refused(tmp_path):
    import _winapi

    (path := tmp_path / "a.docx").touch()
    handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, 1, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        with pytest.raises(ToolError, match="open in another program"):
            guards.check_closed(path, "a.docx")
    finally:
        _winapi.CloseHandle(handle)
