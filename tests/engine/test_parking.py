from localagent.contracts.generation import Request
from localagent.contracts.messages import Message
from tests.support.runners import cache_place, generate, new_runner


def test_few_displaced_sessions_stay_in_memory_and_the_others_come_back_from_disk(standin, tmp_path):
    def ask(number):
        said = Message("user", f"{number} is the number. " * 30)
        return generate(runner, Request((said,), max_tokens=1, session=f"{number:012x}")).usage

    with new_runner(standin("hermes"), cache_place(tmp_path)) as runner:
        for number in range(8):
            ask(number)
        assert [int(parked.owner.session, 16) for parked in runner.slots._parked] == [3, 4, 5, 6]
        again = ask(0)
        assert again.cached_tokens == again.prompt_tokens - 1


def test_private_sessions_count_among_them(standin):
    with new_runner(standin("hermes")) as runner:
        for number in range(8):
            said = Message("user", f"{number} is the number. " * 80)
            generate(runner, Request((said,), max_tokens=1, session=f"{number:012x}", stored=False))
        assert len(runner.slots._parked) == 4
