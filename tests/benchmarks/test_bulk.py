"""The invoices and the verdicts of the benchmark of many requests at once."""

from benchmarks.peers.bulk import EXTRACTION, SINGLE, Sample, judge, prose_from
from benchmarks.peers.crowds import Work
from benchmarks.peers.invoices import invoice


def sample(contender, workload, value, tokens=100, accuracy=None):
    return Sample(contender, workload, 0, value, Work(1, 0, tokens), accuracy)


def test_an_invoice_holds_its_fields_and_only_those_values_score():
    for one in map(invoice, range(30), [4] * 30):
        assert all(text in one.text for text in (one.vendor, one.number, one.written_day, f"{one.total:.2f}"))
        row = {"vendor": one.vendor, "invoice_number": one.number, "date": one.day.isoformat()}
        assert one.right(row | {"total": f"EUR {one.total:,.2f}"}) == 4
        assert (one.right(row | {"total": one.total / 1.2, "date": ""}), one.right({})) == (2, 0)


def test_the_backend_picks_the_targets_and_speed_that_costs_accuracy_or_text_does_not_pass():
    speeds = {"localagent": 30, "llama-server": 20, SINGLE: 10}
    measured = [sample(name, EXTRACTION, speed, accuracy=0.9) for name, speed in speeds.items()]
    assert [(row.needed, row.status) for row in judge(measured, gpu=False)] == [(1.3, "met"), (0, "met")]
    assert [(row.needed, row.status) for row in judge(measured, gpu=True)] == [(2, "missed"), (4, "missed")]
    careless = [sample("localagent", EXTRACTION, 30, accuracy=0.7), measured[1]]
    short = [sample("localagent", prose_from(4), 30, tokens=50), sample("llama-server", prose_from(4), 20)]
    assert [row.status for row in judge(careless + short, gpu=False)] == ["unclear", "unclear"]
