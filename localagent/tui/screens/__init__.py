"""The pages for sessions, models, endpoints and latency."""
