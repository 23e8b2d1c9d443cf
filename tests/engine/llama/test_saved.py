"""The disk cache: what it is keyed on, how large it grows, and what a damaged entry costs."""

import pytest
from msgspec.structs import replace

from localagent.contracts.messages import Message
from localagent.engine.cache_files import delete_session_caches
from localagent.engine.llama import runner as runner_module
from tests.engine.llama.driving import ask, on, read, words
from tests.support.runners import cache_place, generate, loaded, new_runner

pytestmark = on("hermes")
SYSTEM = Message("system", words(100, "rules"))
REQUEST = ask(SYSTEM, words(200), session="aa")


@pytest.fixture
def cached(gguf, tmp_path, tolerance):
    """Answers a request in a runner of its own, and gives the number of tokens that it found cached."""

    def run(request=REQUEST, place=None, **options):
        with new_runner(gguf, place or cache_place(tmp_path), **options) as runner:
            count, error = read(runner, request)
        assert error < tolerance
        return count

    return run


def entries(folder, kind="*"):
    return sorted(folder.glob(f"{kind}-*"))


def test_a_session_and_the_fixed_prefix_are_each_saved(cached):
    assert cached() == 0
    assert cached() > 300
    assert 100 < cached(replace(REQUEST, session="bb")) < 120
    assert 100 < cached(replace(REQUEST, session="")) < 120


def test_a_request_without_a_session_leaves_only_the_prefix(cached, tmp_path):
    cached(replace(REQUEST, session=""))
    assert entries(tmp_path) == entries(tmp_path, "prefix") != []


@pytest.mark.parametrize("change", ["weights", "build", "cache type", "tokens", "key"])
def test_an_entry_serves_only_what_computed_it(cached, change, gguf, tmp_path, monkeypatch):
    cached()
    arguments = {}
    match change:
        case "weights":
            monkeypatch.setattr(loaded(gguf), "digest", "another")
        case "build":
            monkeypatch.setattr(runner_module, "build_id", lambda: "another")
        case "cache type":
            arguments["cache_type"] = "q8_0"
        case "tokens":
            arguments["request"] = replace(REQUEST, messages=(Message("user", words(300, "other")),))
        case "key":
            arguments["place"] = replace(cache_place(tmp_path), key=bytes(32))
    assert cached(**arguments) <= (change == "tokens")


def test_threads_drafting_and_context_size_do_not_matter(cached):
    cached()
    assert cached(drafting=False, context=512, threads=2) > 300


def test_a_session_longer_than_the_new_context_is_a_miss(cached):
    cached()
    assert cached(ask(SYSTEM, REQUEST.messages[1].content[:99], session="aa"), context=256) >= 100


@pytest.mark.parametrize("damage", ["flip", "cut", "empty"])
def test_a_damaged_entry_is_a_miss_and_is_written_again(cached, damage, tmp_path):
    cached()
    for path in entries(tmp_path):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= damage == "flip"
        path.write_bytes(data[: {"flip": None, "cut": -1, "empty": 0}[damage]])
    assert cached() == 0
    assert cached() > 300
    assert cached(replace(REQUEST, session="bb")) > 100


def test_an_entry_under_another_ones_name_is_a_miss(cached, tmp_path):
    cached()
    cached(ask(SYSTEM, "Other.", session="bb"))
    first, second = entries(tmp_path, "session")
    first.replace(second)
    assert cached(replace(REQUEST, session="bb")) < 120


def test_nothing_in_an_entry_is_readable(gguf, tmp_path):
    with new_runner(gguf, cache_place(tmp_path)) as runner:
        generate(runner, REQUEST)
        state, tokens = runner.context.state().tobytes(), runner.sequence.tokens
    stored = b"".join(path.read_bytes() for path in entries(tmp_path))
    assert len(stored) > len(state)
    for secret in (
        state[-32:],
        ",".join(map(str, tokens[5:12])).encode(),
        b"tokens",
        SYSTEM.content[:16].encode(),
    ):
        assert secret not in stored


def test_the_least_recently_used_entries_make_room(cached, tmp_path):
    def visit(session):
        return cached(ask(words(300, session), session=session), cache_place(tmp_path, limit))

    limit = 1 << 30
    visit("aa")
    limit = entries(tmp_path, "session")[0].stat().st_size * 5 // 2
    assert [visit(session) > 300 for session in ("bb", "aa", "cc", "aa", "bb")] == [
        False,
        True,
        False,
        True,
        False,
    ]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= limit


@pytest.mark.parametrize("limit", [0, 1000])
def test_an_entry_larger_than_the_limit_is_not_written(cached, limit, tmp_path):
    cached(place=cache_place(tmp_path, limit))
    assert entries(tmp_path) == []


def test_a_folder_that_cannot_be_written_fails_nothing(cached, tmp_path):
    (tmp_path / "file").touch()
    assert cached(place=cache_place(tmp_path / "file" / "prompts")) == 0


def test_nothing_is_written_before_the_reply_is_out(gguf, tmp_path):
    with new_runner(gguf, cache_place(tmp_path)) as runner:
        generate(runner, REQUEST)
        runner.slots.forget("another")  # Waits for any write.
        assert entries(tmp_path) == []


def test_sessions_take_turns_through_the_disk(gguf, tmp_path, tolerance):
    with new_runner(gguf, cache_place(tmp_path)) as runner:
        read(runner, REQUEST)
        read(runner, ask(SYSTEM, words(200, "other"), session="bb"))
        count, error = read(runner, REQUEST)
    assert count > 300 and error < tolerance


def test_a_deleted_session_is_not_written_again(gguf, tmp_path):
    with new_runner(gguf, cache_place(tmp_path)) as runner:
        generate(runner, REQUEST)
        runner.save()
        generate(runner, REQUEST)
        runner.slots.forget("aa")
        assert entries(tmp_path, "session")
        delete_session_caches(tmp_path, "aa")
    assert entries(tmp_path, "session") == []
