"""Invented invoices whose fields are known, and the scoring of what is read from them."""

import random
import re
from dataclasses import dataclass
from datetime import date, timedelta

FIELDS = ("vendor", "invoice_number", "date", "total")
ENDING = (
    "Thank you for your order. Please quote the invoice number with your payment, and tell us of any "
    "mistake within fourteen days."
)
_FIRST = ("Harbour", "Northfield", "Copper Lane", "Bluestem", "Old Mill", "Kestrel", "Riverside", "Larchwood")
_TRADES = ("Tools Ltd", "Office Supplies", "Print Works", "Catering Co", "Electrical GmbH", "Logistics BV")
_GOODS = (
    *("Printer paper", "Toner cartridge", "Desk lamp", "Cable, 5 m", "Window cleaning", "Courier delivery"),
    *("Coffee beans", "Call-out charge", "Shelf brackets", "Archive boxes", "Keyboard", "Safety gloves"),
)
_DATES = ("%Y-%m-%d", "%d %B %Y", "%b %d, %Y")
_HEADS = (
    "{vendor}\nINVOICE {number}\nDate: {date}\nDue: {due}\nBill to: {customer}",
    "Invoice\nTo: {customer}\nFrom: {vendor}\nOur order: PO-{order}\nInvoice no. {number}, issued {date}",
    "{vendor} - Tax invoice\nCustomer: {customer}\nPay by {due}\nNumber: {number}\nInvoice date: {date}",
)


@dataclass(frozen=True)
class Invoice:
    text: str
    vendor: str
    number: str
    day: date
    written_day: str
    total: float

    def right(self, row: dict) -> int:
        """How many fields `row` has right. A date may be as written or in ISO form."""
        vendor, number, day, total = (str(row.get(name) or "").strip().casefold() for name in FIELDS)
        amount = re.search(r"\d+(\.\d+)?", total.replace(",", ""))
        return (
            (vendor == self.vendor.casefold())
            + (number == self.number.casefold())
            + (day in (self.day.isoformat(), self.written_day.casefold()))
            + bool(amount and abs(float(amount[0]) - self.total) < 0.005)
        )


def invoice(seed: int, lines: int, *, same_fields: bool = False) -> Invoice:
    """With `same_fields`, only the goods differ, for a made-up model that recites one answer."""
    goods, own = random.Random(seed), random.Random(-1 if same_fields else seed + 0.5)
    vendor, customer = (f"{first} {own.choice(_TRADES)}" for first in own.sample(_FIRST, 2))
    number = f"{own.choice(('INV', 'RE', 'A'))}-{own.randrange(1000, 99_999)}"
    day, form = (
        date(2025, 1, 1) + timedelta(own.randrange(365)),
        _DATES[0] if same_fields else own.choice(_DATES),
    )
    net = own.randrange(1000, 40_000) * 5
    cuts = [0, *sorted(goods.sample(range(1, net), lines - 1)), net]
    rows = [f"{goods.choice(_GOODS)}: {(cuts[at + 1] - cuts[at]) / 100:.2f}" for at in range(lines)]
    dates = {"date": day.strftime(form), "due": (day + timedelta(30)).strftime(form)}
    head = goods.choice(_HEADS).format(
        vendor=vendor, customer=customer, number=number, order=goods.randrange(100, 9999), **dates
    )
    total = net * 6 // 5 / 100
    sums = f"Subtotal: {net / 100:.2f}\nVAT 20%: {net / 500:.2f}\nTotal: EUR {total:.2f}"
    return Invoice("\n".join([head, "", *rows, "", sums, ENDING]), vendor, number, day, dates["date"], total)
