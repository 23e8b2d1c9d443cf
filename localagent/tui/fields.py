"""A line of input that a pasted control character cannot pass through."""

from textual.widgets import Input

from localagent.contracts.text import visible


class Field(Input):
    def validate_value(self, value: str) -> str:
        return value if self.password else visible(value).replace("\n", " ")
