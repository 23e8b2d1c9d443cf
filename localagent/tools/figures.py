"""Writes numbers as a person would."""

from decimal import Decimal


def figure(value: float) -> str:
    """Without the noise in a float's last digits, and without an exponent at everyday sizes."""
    size = abs(value)
    if not 1e-9 < size < 1e16:
        return f"{value + 0.0:.12g}"
    # Twelve digits hide what a long sum gathers, but a large amount keeps its cents.
    text = f"{value:.2f}" if size >= 1e10 else f"{value:.12g}"
    return f"{Decimal(text).normalize():f}"
