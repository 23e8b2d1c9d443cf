"""Turns a rule for many files into the moves or copies of one change set."""
