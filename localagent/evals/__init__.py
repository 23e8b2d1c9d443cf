"""Measures task success: suites of tasks that code can check."""
