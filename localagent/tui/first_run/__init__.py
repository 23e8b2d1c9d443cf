"""The guided set-up of a machine that has no model or endpoint yet."""
