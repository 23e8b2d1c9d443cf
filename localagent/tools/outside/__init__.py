"""What comes from beyond the built-in tools: web pages, MCP servers, skills and AGENTS.md."""
