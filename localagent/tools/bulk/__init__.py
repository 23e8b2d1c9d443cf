"""Reads every part of many documents with the task's model, for `extract` and `summarize`."""
