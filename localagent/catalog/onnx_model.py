"""Reads an ONNX model's files, plain or sealed, far enough to say whether the engine can run it."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from localagent.catalog.checkpoint import MAX_FILE_BYTES, folder_checkpoint
from localagent.catalog.onnx_folder import COMPANIONS, OnnxFiles, describe, local_root
from localagent.catalog.onnx_graph import Graph
from localagent.catalog.ranges import PlainFile, read_range
from localagent.contracts.models import RangeReader, SealedModel
from localagent.vault.blob import BlobReader


class OnnxModel:
    def __init__(self, readers: Mapping[str, RangeReader], label: str) -> None:
        """`readers` go by their path in the model's folder, and the first is the graph's."""
        path = next(iter(readers))
        self.files = OnnxFiles(
            label, set(readers), lambda name: bytes(read_range(readers[name], 0, MAX_FILE_BYTES + 1))
        )
        self.description = describe(self.files)
        self.graph = Graph(readers[path], self.files)
        self.signature = self.graph.signature(self.description)
        beside = {name: posixpath.join(posixpath.dirname(path), name) for name in self.graph.data_files}
        self.data = {name: readers[inner] for name, inner in beside.items() if inner in readers}
        self.graph.check_data({name: reader.size for name, reader in self.data.items()})
        self.weights_bytes = readers[path].size + sum(reader.size for reader in self.data.values())


@contextmanager
def open_onnx(model: SealedModel, *, read_ahead: bool = False) -> Iterator[OnnxModel]:
    with ExitStack() as opened:
        readers = {
            file.name: opened.enter_context(BlobReader(Path(file.path), file.key, read_ahead=read_ahead))
            for file in model.files
        }
        yield OnnxModel(readers, model.name)


def local_files(path: Path) -> dict[str, Path]:
    """The files of the model whose graph is at `path`, by their place in its folder. The graph is first."""
    root = local_root(path.parent)
    plain = folder_checkpoint(root)
    files = OnnxFiles(str(path), plain.names, plain.read)
    description = describe(files)
    with closing(PlainFile(path)) as reader:
        graph = Graph(reader, files)
    graph.signature(description)
    data = [path.parent / name for name in graph.data_files if (path.parent / name).is_file()]
    for file in data:
        # In the Hugging Face cache both are links, into one folder.
        if file.is_symlink() and file.resolve().parent not in (path.resolve().parent, path.parent.resolve()):
            raise files.refusal(f"{file.name} is a link to a file outside the model's folder")
    graph.check_data({file.name: file.stat().st_size for file in data})
    companions = (root / name for name in COMPANIONS if name in plain.names)
    return {file.relative_to(root).as_posix(): file for file in (path, *data, *companions)}
