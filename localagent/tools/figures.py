"""Writes numbers as a person would."""

from decimal import Decimal


def figure(value: float) -> str:
    """Without the noise in a float's last digits, and without an exponent at everyday sizes."""
    size = abs(value)
    if not 1e-9 < size < 1e16:
        return f"{value + 0.0:.12g}"
    # The difference of two large amounts keeps their noise, which is large beside it.
    if size > 1e-4 and abs(value - round(value, 4)) < min(1e-9, size * 1e-8):
        value = round(value, 4)
    # Twelve digits hide what a long sum gathers, but a large amount keeps its cents.
    text = f"{value:.2f}" if size >= 1e10 else f"{value:.12g}"
    return f"{Decimal(text).normalize():f}"
