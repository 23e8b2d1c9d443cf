"""Scripted latency runs: the same work on each path, timed by one clock."""
