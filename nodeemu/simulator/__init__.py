"""All nodes in one process, a batch of trials at a time."""
