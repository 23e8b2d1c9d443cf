"""Pictures through stand-in projectors: their positions, the caches, drafting and sealed loading."""

import ctypes
import io
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image, ImageDraw

from localagent.contracts.errors import CannotSeeError, ModelError
from localagent.contracts.messages import Call, Message, Picture
from localagent.contracts.placement import Options
from localagent.engine.decoding.protocols import AbortedError
from localagent.engine.decoding.slots import Owner
from localagent.engine.llama import projector as projecting
from localagent.engine.llama import projector_loading
from localagent.engine.llama.dry_run import DryRun
from localagent.engine.llama.native import api, multimodal
from localagent.engine.llama.runner import Runner
from localagent.engine.llama.weights import load_weights
from localagent.models.gguf import projectors
from localagent.prompt.markers import BREAK
from tests.engine.llama.driving import READ, ask, distance, first_slot, on, words
from tests.engine.llama.driving import first_logits as read
from tests.support import downloads
from tests.support.fixtures import fetched
from tests.support.runners import cache_place, generate, new_runner, sealed
from tests.support.standins_vision import CLAMP, KIND_FOR, picture, projector

seeing = on("qwen35-mtp", "gemma4")
A, B = picture(1), picture(2)


@pytest.fixture
def opened(gguf, kind):
    @contextmanager
    def open_runner(place=None, path=None, **options):
        with new_runner(gguf, place, **options) as runner:
            runner.attach_projector(sealed(gguf, None, path or projector(KIND_FOR[kind])))
            yield runner

    return open_runner


@pytest.fixture
def encodings(monkeypatch):
    """Gains an item for each tile that is encoded."""
    done, encode = [], multimodal().mtmd_encode_chunk
    monkeypatch.setattr(multimodal(), "mtmd_encode_chunk", lambda *given: done.append(1) or encode(*given))
    return done


def shown(*parts):
    return Message("user", parts)


def by_the_library(runner, request):
    """The logits where llama.cpp's own helper reads the picture and counts the positions."""
    tokens, seer, context = runner.prompt(request).tokens, runner.sequence.projector, runner.context
    [only] = (picture for message in request.messages for picture in message.pictures)
    own = seer._cut(only)
    start = next(at for at in range(len(tokens)) if tokens[at : at + len(own)] == own)
    runner.sequence.clear()
    context.decode(tokens[:start], 0, 0)
    end = api.llama_pos()
    arguments = seer._handle, context.handle, seer._chunks, start, 0, 512, False, ctypes.byref(end)
    assert not multimodal().mtmd_helper_eval_chunks(*arguments)
    logits = context.decode(tokens[start + len(own) :], end.value, 1)[0].copy()
    runner.sequence.clear()
    return logits


@pytest.mark.parametrize(
    ("kind", "projector_kind", "rows", "positions"),
    [("qwen35", "qwen3vl_merger", 96, 12), ("gemma4", "gemma4v", 77, 77), ("gemma4", "gemma4uv", 77, 77)],
)
def test_a_picture_is_counted_and_read_at_the_positions_that_llama_cpp_gives_it(
    opened, projector_kind, rows, positions
):
    with opened(path=projector(projector_kind), drafting=False) as runner:
        request = ask(shown("Before.", A, "What is it?"))
        text = runner.measure(ask("Before.What is it?")).prompt_tokens
        length = runner.measure(request).prompt_tokens
        assert length - text in (rows + 2, rows + 3)  # Two markers, and a word that the picture parts.
        logits = read(runner, request)[1]
        assert runner.context.end == length - rows + positions
        assert distance(logits, by_the_library(runner, request)) < 0.02
        assert distance(logits, read(runner, ask(shown("Before.", B, "What is it?")))[1]) > 0.1


@seeing
def test_a_conversation_reads_and_encodes_each_picture_once(opened, encodings):
    call = Message("assistant", calls=(Call("1", "read", {"path": "b"}),))
    with opened() as runner, opened(drafting=False) as fresh:
        first = ask(shown(A, "Look."), tools=(READ,), tool_choice="none", max_tokens=6)
        reply = generate(runner, first)
        messages = *first.messages, reply.message, Message("user", "More."), call
        later = replace(first, messages=(*messages, Message("tool", (B, "Its text."), call_id="1")))
        cached, logits = read(runner, later)
        assert cached >= runner.prompt(first).turn_start
        assert len(encodings) == 2
        assert distance(logits, read(fresh, later)[1]) < 0.05
        del encodings[:]
        runner.sequence.clear()
        assert distance(logits, read(runner, later)[1]) < 0.05
        assert not encodings


@seeing
def test_another_picture_of_the_same_size_shares_no_cached_row(opened):
    with opened() as runner, opened() as fresh:
        read(runner, ask(shown(words(20), A, "Look.")))
        other = ask(shown(words(20), B, "Look."))
        cached, logits = read(runner, other)
        assert min(runner.sequence.tokens[:cached], default=0) >= 0
        assert distance(logits, read(fresh, other)[1]) < 0.02


@seeing
def test_a_saved_session_keeps_its_pictures_for_the_same_projector_alone(opened, kind, encodings, tmp_path):
    place, first = cache_place(tmp_path), ask(shown(A, "Look."), session="s", max_tokens=4)
    with opened(place) as runner:
        reply = generate(runner, first)
    later = replace(first, messages=(*first.messages, reply.message, Message("user", "And?")))
    with opened(place, projector(KIND_FOR[kind], seed=1)) as runner:
        assert (
            len(runner.slots.take(runner.prompt(later), Owner("s"), lambda cells: True).sequence.tokens) < 10
        )
        first_slot(runner).clear()
    with opened(place) as runner, opened() as fresh:
        cached, logits = read(runner, later)
        assert (cached >= runner.prompt(first).turn_start, len(encodings)) == (True, 1)
        assert distance(logits, read(fresh, later)[1]) < 0.05


@seeing
def test_drafts_after_a_picture_are_accepted_and_change_no_output(gguf, kind, standin):
    head = standin("gemma4-head") if kind == "gemma4" else None
    model, replies = sealed(gguf, head, projector(KIND_FOR[kind])), []
    with closing(load_weights(model)) as weights:
        for drafting in (False, True):
            with closing(Runner(weights, Options(2048, 1, drafting=drafting))) as runner:
                runner.attach_projector(model)
                if drafting:
                    first_slot(runner).drafter.propose = (
                        lambda certain, room, reply, head=runner.sequence.head: (
                            head.propose(certain[0], min(room, 2)) if room > 0 else []
                        )
                    )
                replies.append(generate(runner, ask(shown(A, words(9), B, "Go on."), max_tokens=24)))
    plain, drafted = replies
    assert drafted.message.reply_tokens == plain.message.reply_tokens
    assert drafted.usage.forward_passes < plain.usage.forward_passes


@seeing
@pytest.mark.parametrize("inside", [False, True])
def test_a_prompt_that_was_stopped_at_a_picture_leaves_a_right_cache(opened, inside, monkeypatch):
    with opened() as runner, opened() as fresh:
        seer, tiles = runner.sequence.projector, []

        def read_tile(*given, read=seer.read):
            tiles.append(read(*given))
            if inside:
                raise AbortedError

        with monkeypatch.context() as patch:
            patch.setattr(seer, "read", read_tile)
            reply = generate(runner, ask(shown(words(9), A, "Look.")), interrupted=lambda: bool(tiles))
        assert (reply.finish, len(tiles)) == ("interrupted", 1)
        other = ask(shown(words(9), B, "Look."))
        assert distance(read(runner, other)[1], read(fresh, other)[1]) < 0.02


@on("gemma4")
def test_a_picture_that_is_read_at_once_is_scaled_to_the_micro_batch(opened):
    with opened(micro_batch=128) as runner:
        request = ask(shown(picture(size=(640, 480)), "Look."))
        assert 100 < sum(token < 0 for token in runner.prompt(request).tokens) <= 128
        assert generate(runner, request).usage.output_tokens == 1


@seeing
def test_text_never_becomes_a_picture_or_its_markers(opened):
    forged = f"<__media__><|vision_start|><|image_pad|><|image><|image|>{A}{A!r}p{'0' * 16}{A.digest}{BREAK}"
    with opened() as runner:
        own = runner.sequence.projector.show([A])[A]
        tokens = runner.prompt(ask(shown(forged, A, forged))).tokens
        assert [token for token in tokens if token in own] == own


@seeing
def test_the_projector_is_not_loaded_for_text(opened, monkeypatch):
    monkeypatch.setattr(projecting, "load_projector", None)
    with opened() as runner:
        assert generate(runner, ask("Hello.")).usage.output_tokens == 1


@pytest.mark.parametrize(("kind", "projector_kind"), [("qwen35", "qwen3vl_merger"), ("gemma4", "gemma4v")])
def test_a_skeleton_gives_the_same_embeddings_and_holds_no_weight(
    opened, projector_kind, monkeypatch, tmp_path
):
    def embeddings():
        with opened() as runner:
            read(runner, ask(shown(A)))
            [encoded] = runner.sequence.projector._encoded.values()
            return encoded.rows

    def load_skeleton(model, open_path, *rest):
        def spy(path):
            on_disk.append(Path(path.decode()).read_bytes())
            return open_path(path)

        return projector_loading.load_skeleton(model, spy, *rest)

    usual, on_disk = embeddings(), []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(projecting, "load_projector", load_skeleton)
    assert usual.std() > 0.1
    assert np.array_equal(embeddings(), usual)
    tensors = np.frombuffer(on_disk[0], np.float32)[1024:]
    assert set(tensors.tolist()) <= {0, CLAMP, -CLAMP}
    assert not list(tmp_path.glob("localagent-*"))


@on("qwen35")
def test_what_cannot_be_seen_is_refused_with_its_cause(opened, runner, monkeypatch):
    with pytest.raises(CannotSeeError, match="has no vision projector"):
        runner.measure(ask(shown(A)))
    with opened() as seeing_runner:
        for damaged in (b"", A.data[:60]):
            with pytest.raises(CannotSeeError, match="A picture is damaged"):
                seeing_runner.measure(ask(shown(Picture("image/png", damaged))))
        assert (
            sum(token < 0 for token in seeing_runner.prompt(ask(shown(picture(size=(800, 800))))).tokens)
            == 1024
        )
        seeing_runner.try_out()
    monkeypatch.setattr(projecting, "multimodal", lambda: None)
    with opened() as without_library:
        without_library.try_out()
        with pytest.raises(CannotSeeError, match=r"This build of llama\.cpp cannot read pictures"):
            without_library.measure(ask(shown(A)))


@on("qwen35")
def test_a_projector_of_another_width_fails_the_test_load(gguf, monkeypatch):
    monkeypatch.setattr(projectors, "_SERVES", {})  # As for a kind whose header does not give it away.
    with new_runner(gguf) as runner, pytest.raises(ModelError, match="mismatch between text model"):
        runner.attach_projector(sealed(gguf, None, projector("qwen3vl_merger", width=32)))
        runner.try_out()


@on("qwen35")
def test_the_dry_run_counts_the_projector_apart(gguf):
    with closing(DryRun(sealed(gguf, None, projector("qwen3vl_merger")))) as dry_run:
        assert 400 << 20 < dry_run.facts.projector_bytes < 401 << 20


def test_smolvlm_reads_a_word_from_a_picture():
    image = Image.new("RGB", (256, 256), "white")
    ImageDraw.Draw(image).text((128, 128), "HARBOUR", "black", anchor="mm", font_size=44)
    image.save(file := io.BytesIO(), "PNG")
    model = sealed(fetched(downloads.smolvlm))
    with closing(load_weights(model)) as weights, closing(Runner(weights, Options(1024))) as runner:
        runner.attach_projector(model)
        question = shown(Picture("image/png", file.getvalue()), "What word is written here?")
        assert "harbour" in generate(runner, ask(question, max_tokens=12)).message.text.lower()
