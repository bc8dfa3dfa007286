"""What an agent can call. Each tool is behind `protocol.Tool`."""
