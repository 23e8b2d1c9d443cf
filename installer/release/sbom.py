"""The CycloneDX bill of materials of one platform, down to each native file."""

import hashlib
import json
import uuid
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime
from email import message_from_bytes
from email.message import Message
from pathlib import Path
from typing import Any

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .engine import VENDORED
from .inputs import BuildError, Package, Target
from .runtime import Part
from .wheels import ENGINE, applies

Json = dict[str, Any]
_NATIVE = (b"\x7fELF", b"MZ")


def bill(target: Target, own: Package, wheels: list[Package], runtime: list[Part], tree: Path) -> str:
    parts = [_runtime_part(part, tree) for part in runtime]
    references = {wheel.name: _purl(wheel) for wheel in wheels}
    needs = {
        _purl(wheel): sorted({references[name] for name in _needs(wheel, target) if name in references})
        for wheel in (own, *wheels)
    }
    needs[_purl(own)] += [part["bom-ref"] for part in parts]
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
            # localagent itself is not the registry's package of that name.
            "component": {key: value for key, value in _wheel(own).items() if key != "purl"}
            | {"type": "application"},
            "properties": [{"name": "localagent:platform", "value": f"{target.name}-x86_64"}],
        },
        "components": [*map(_wheel, wheels), *parts],
        "dependencies": [{"ref": reference, "dependsOn": needed} for reference, needed in needs.items()],
    }
    text = json.dumps(document, indent=1) + "\n"
    if problem := JsonStrictValidator(SchemaVersion.V1_6).validate_str(text):
        raise BuildError(f"The SBOM does not follow the CycloneDX schema: {str(problem)[:500]}")
    return text


def _purl(wheel: Package) -> str:
    return f"pkg:pypi/{wheel.name}@{wheel.version}"


def _component(package: Package, purl: str, licence: str, inside: list[Json]) -> Json:
    return {
        "type": "library",
        "bom-ref": purl,
        "name": package.name,
        "version": package.version,
        "purl": purl,
        "hashes": [{"alg": "SHA-256", "content": package.sha256}],
        "licenses": [{"license": {"name": licence}}] if licence else [],
        "externalReferences": [{"type": "distribution", "url": package.url}] if package.url else [],
        "components": inside,
    }


def _file(name: str, content: bytes) -> Json:
    digest = hashlib.sha256(content).hexdigest()
    return {"type": "file", "name": name, "hashes": [{"alg": "SHA-256", "content": digest}]}


def _runtime_part(part: Part, tree: Path) -> Json:
    contents = ((path.relative_to(tree).as_posix(), path.read_bytes()) for path in part.files)
    native = [_file(name, content) for name, content in contents if content.startswith(_NATIVE)]
    package = part.package
    build, subdir = package.path.stem.rpartition("-")[2], package.url.split("/")[-2]
    purl = f"pkg:conda/{package.name}@{package.version}?build={build}&channel=conda-forge&subdir={subdir}"
    return _component(package, purl, part.license, native)


def _wheel(wheel: Package) -> Json:
    inside = list(_vendored(wheel.version)) if wheel.name == ENGINE else []
    with zipfile.ZipFile(wheel.path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                start = file.read(4)
                if start.startswith(_NATIVE):
                    inside.append(_file(name, start + file.read()))
                elif ".dist-info/sboms/" in name and name.endswith(".json"):
                    inside += (each for each in _declared(start + file.read()) if each not in inside)
    return _component(wheel, _purl(wheel), _licence(_metadata(wheel)), inside)


def _vendored(version: str) -> Iterator[Json]:
    for name, held in VENDORED[version].items():
        purl = f"pkg:github/ggml-org/{name}@{held}"
        licenses = [{"license": {"id": "MIT"}}]
        yield {"type": "library", "name": name, "version": held, "purl": purl, "licenses": licenses}


def _declared(document: bytes) -> list[Json]:
    """What a wheel's own SBOM says is linked into it, such as OpenSSL and Rust crates."""
    return [
        {"type": "library"} | {key: each[key] for key in ("name", "version", "purl") if each.get(key)}
        for each in json.loads(document).get("components", ())
    ]


def _metadata(wheel: Package) -> Message:
    with zipfile.ZipFile(wheel.path) as archive:
        [name] = (
            name
            for name in archive.namelist()
            if name.partition(".dist-info/")[2] == "METADATA" and name.count("/") == 1
        )
        return message_from_bytes(archive.read(name))


def _licence(metadata: Message) -> str:
    classifiers = map(str, metadata.get_all("Classifier", ()))
    named = [each.rpartition(" :: ")[2] for each in classifiers if each.startswith("License ::")]
    first_line = str(metadata.get("License", "")).strip().partition("\n")[0]
    return str(metadata.get("License-Expression") or ", ".join(named) or first_line)


def _needs(wheel: Package, target: Target) -> list[str]:
    requirements = map(Requirement, map(str, _metadata(wheel).get_all("Requires-Dist", ())))
    return [canonicalize_name(each.name) for each in requirements if applies(str(each.marker or ""), target)]
