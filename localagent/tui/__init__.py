"""The Textual app. It shows events and asks questions, and holds no logic of the agent."""
