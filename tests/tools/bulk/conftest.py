import pytest

from tests.support.bulk import Bench


@pytest.fixture
def bench(tmp_path):
    """Makes a `Bench` whose runtime closes with the test."""
    made = []

    def make(answer=None, files=None, **options):
        made.append(Bench(tmp_path, answer, **options))
        made[-1].write(files or {})
        return made[-1]

    yield make
    for one in made:
        one.runtime.cleanup.close()
