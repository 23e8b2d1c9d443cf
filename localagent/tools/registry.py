"""Every tool of the `catalog`, imported."""

from localagent.tools.catalog import CLASSES, load

TOOLS = tuple(map(load, CLASSES))
TRAITS = {tool.name: tool.traits for tool in TOOLS}
RULE_SUBJECTS = {name: traits.rule.subject for name, traits in TRAITS.items() if traits.rule}
"""For each tool whose calls can need approval, what its rules name."""
