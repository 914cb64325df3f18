"""From tallies to summaries, and run folders on disk."""
