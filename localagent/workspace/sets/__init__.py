"""Changes to files that are planned together, and made whole or not at all."""
