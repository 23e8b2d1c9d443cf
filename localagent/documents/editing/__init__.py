"""Changes Office files in place, and leaves every part that a change does not touch as it is."""
