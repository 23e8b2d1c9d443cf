"""Shows pictures to a model through llama.cpp's multimodal library, which is loaded with the first one."""

import ctypes
import io
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from localagent.contracts.errors import CannotSeeError, ModelError, ToolError
from localagent.contracts.messages import Picture
from localagent.contracts.models import SealedModel
from localagent.contracts.placement import Options
from localagent.documents.picture import decode
from localagent.engine.decoding.pictures import tile_tokens
from localagent.engine.decoding.protocols import Floats
from localagent.engine.llama.context import Context
from localagent.engine.llama.footprint import projector_bytes
from localagent.engine.llama.native import api, device_array, failure, forget_errors, list_devices, multimodal
from localagent.engine.llama.projector_loading import load_projector
from localagent.engine.llama.weights import Weights, header_of, load_shapes
from localagent.models.gguf.projectors import kind_of

MOST_TOKENS = 1024
"""Of a picture, where the projector can scale it."""
_MOST_PIXELS = 2048**2
_READ_AT_ONCE = ("gemma3", "gemma4v", "gemma4uv", "deepseek4v", "sensenova_u1")
"""These read a tile with no causal mask, which takes it whole in one micro-batch."""
_MOST_KNOWN_PICTURES = 256
_MOST_ENCODED_BYTES = 256 << 20


class _Encoded(NamedTuple):
    shape: Any
    """The library's chunk, without its pixels."""
    rows: Floats


class Projector:
    """One context's projector. It keeps recent embeddings, so that a cache miss encodes nothing again."""

    def __init__(self, model: SealedModel, weights: Weights, options: Options, context: Context) -> None:
        self.model, self._weights, self._options, self._context = model, weights, options, context
        self.vram: dict[str, int] = {}
        self._handle: Any = None
        self._identity, self._width = "", 0
        self._tokens: dict[str, list[int]] = {}
        """Of recent pictures, by their digests."""
        self._shown: dict[int, Picture] = {}
        """The pictures that were last shown, by the first token of each tile."""
        self._chunks: Any = None
        self._tiles: dict[int, Any] = {}
        """The tiles in `_chunks`, which has the pixels of one picture."""
        self._encoded: dict[int, _Encoded] = {}

    def show(self, pictures: Iterable[Picture]) -> dict[Picture, list[int]]:
        """The tokens of each picture. Their tiles can be read until others are shown."""
        shown = {picture: self._tokens_of(picture) for picture in pictures}
        self._shown = {token: picture for picture in shown for token in shown[picture] if token < 0}
        return shown

    def read(self, token: int, position: int, sequence: int) -> None:
        """Put the tile that begins with `token` into a sequence of the context."""
        encoded = self._encoded.pop(token) if token in self._encoded else self._encode(token)
        self._encoded[token] = encoded
        while sum(e.rows.nbytes for e in self._encoded.values()) > max(
            _MOST_ENCODED_BYTES, encoded.rows.nbytes
        ):
            _library().mtmd_input_chunk_free(self._encoded.pop(next(iter(self._encoded))).shape)
        mtmd, context = _library(), self._context
        # A longer batch without a causal mask would abort the process.
        at_once = mtmd.mtmd_decode_use_non_causal(self._handle, encoded.shape)
        context.check_pass(
            mtmd.mtmd_helper_decode_image_chunk(
                *(self._handle, context.handle, encoded.shape),
                encoded.rows.ctypes.data_as(ctypes.POINTER(ctypes.c_float)),
                *(position, sequence, context.micro_batch if at_once else context.batch_limit),
                *(ctypes.byref(api.llama_pos()), mtmd.mtmd_helper_post_decode_callback(), None),
            )
        )

    def try_out(self) -> None:
        """Raise unless the projector can encode a picture. A build that reads none is not its fault."""
        from PIL import Image

        if multimodal():
            Image.new("RGB", (64, 64)).save(file := io.BytesIO(), "PNG")
            try:
                [tokens] = self.show([Picture("image/png", file.getvalue())]).values()
                first = next(token for token in tokens if token < 0)
                self._encoded[first] = self._encoded.get(first) or self._encode(first)
            except CannotSeeError as error:
                raise ModelError(*error.advice) from None

    def forget(self) -> None:
        self._drop_pixels()
        for encoded in self._encoded.values():
            _library().mtmd_input_chunk_free(encoded.shape)
        self._tokens, self._shown, self._encoded = {}, {}, {}

    def close(self) -> None:
        self.forget()
        if self._handle:
            _library().mtmd_free(self._handle)
        self._handle, self.vram = None, {}

    def _tokens_of(self, picture: Picture) -> list[int]:
        digest = picture.digest
        tokens = self._tokens[digest] = self._tokens.pop(digest, []) or self._cut(picture)
        if len(self._tokens) > _MOST_KNOWN_PICTURES:
            del self._tokens[next(iter(self._tokens))]
        return tokens

    def _cut(self, picture: Picture) -> list[int]:
        """Cut a picture into `_tiles`, and return their tokens among the markers that the model expects."""
        self._handle = self._handle or self._load()
        mtmd, pixels = _library(), _pixels(picture)
        self._drop_pixels()
        self._chunks = mtmd.mtmd_input_chunks_init()
        # The library is given no other text than its own marker, so no text can stand for a picture.
        marker = mtmd.mtmd_default_marker()
        text = mtmd.mtmd_input_text(marker, len(marker), False, True)
        address = pixels.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
        bitmap = mtmd.mtmd_bitmap_init(pixels.shape[1], pixels.shape[0], address)
        try:
            bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap)
            if mtmd.mtmd_tokenize(self._handle, self._chunks, ctypes.byref(text), bitmaps, 1):
                raise failure(f"{self.model.name} cannot take the picture", "Crop it.", CannotSeeError)
        finally:
            mtmd.mtmd_bitmap_free(bitmap)
        return list(self._chunk_tokens(picture))

    def _chunk_tokens(self, picture: Picture) -> Iterator[int]:
        mtmd = _library()
        for index in range(mtmd.mtmd_input_chunks_size(self._chunks)):
            chunk = mtmd.mtmd_input_chunks_get(self._chunks, index)
            count = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
            if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
                markers = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(ctypes.c_size_t()))
                yield from (token for token in markers[:count] if token >= 0)  # -1 is one that it lacks.
            else:
                identity = f"{self._identity} {picture.digest} {index}"
                tokens = tile_tokens(identity, count, mtmd.mtmd_input_chunk_get_n_pos(chunk))
                self._tiles[tokens[0]] = chunk
                yield from tokens

    def _encode(self, token: int) -> _Encoded:
        if token not in self._tiles:
            self._cut(self._shown[token])
        mtmd, chunk = _library(), self._tiles[token]
        if mtmd.mtmd_encode_chunk(self._handle, chunk):
            raise failure("The picture cannot be encoded", "Free some memory.", CannotSeeError)
        shape = mtmd.mtmd_input_chunk_get_n_tokens(chunk), self._width
        rows = np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(self._handle), shape).copy()
        return _Encoded(mtmd.mtmd_input_chunk_get_placeholder(chunk), rows)

    def _drop_pixels(self) -> None:
        if self._chunks:
            _library().mtmd_input_chunks_free(self._chunks)
        self._chunks, self._tiles = None, {}

    def _load(self) -> Any:
        mtmd, projector = _library(), self.model.projector
        assert projector, "only a model that has one is given a Projector"
        header = header_of(projector)
        gpu = self._gpu_with_room(need := projector_bytes(header))
        most = (
            min(MOST_TOKENS, self._context.micro_batch) if kind_of(header) in _READ_AT_ONCE else MOST_TOKENS
        )
        parameters = mtmd.mtmd_context_params_default()
        parameters.use_gpu, parameters.device = bool(gpu), device_array((gpu,))[0] if gpu else None
        parameters.n_threads, parameters.image_max_tokens = self._context.threads, most
        parameters.warmup = parameters.print_timings = False
        if not (text := self._weights.outline):
            layout = Options(devices=(), drafting=False)
            text = load_shapes(header_of(self.model), self.model.name, layout, tokenizer=True)
            self._weights.outline = text

        def open_path(path: bytes) -> Any:
            return mtmd.mtmd_init_from_file(path, text.handle, parameters)

        forget_errors()
        try:
            handle = load_projector(projector, open_path, mtmd.mtmd_free, gpu)
        except OSError as error:
            raise CannotSeeError(
                f"{projector.name} cannot be loaded: {error.strerror or error}. Run `localagent doctor`."
            ) from None
        if not handle:
            advice = "Use the projector that was published with the model."
            raise failure(f"llama.cpp cannot load {projector.name}", advice, CannotSeeError)
        self._identity, self._width = f"{projector.digest} {most}", api.llama_model_n_embd_inp(text.handle)
        self.vram = {gpu: need} if gpu else {}
        return handle

    def _gpu_with_room(self, need: int) -> str:
        """Another program may have taken the room that the plan left for it. It then runs on the CPU."""
        if not self._options.projector_on_gpu:
            return ""
        free = {d.name: d.free or 0 for d in list_devices() if d.name in (self._options.devices or ())}
        return max((name for name in free if free[name] >= need), key=free.__getitem__, default="")


def _library() -> Any:
    if not (library := multimodal()):
        raise CannotSeeError(
            "This build of llama.cpp cannot read pictures. Run `localagent engine install` for one that can."
        )
    return library


def _pixels(picture: Picture) -> NDArray[np.uint8]:
    """Its RGB rows. What a file or a client gave has been through the readers' worker, which bounds it."""
    try:
        return np.array(decode(io.BytesIO(picture.data), "A picture", _MOST_PIXELS))
    except (OSError, ValueError, SyntaxError, ToolError):
        raise CannotSeeError("A picture is damaged, or too large. Save it again as PNG or JPEG.") from None
