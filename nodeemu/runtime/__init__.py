"""Nodes as processes, on this machine or on others. docs/protocol.md specifies what they say to each other."""
