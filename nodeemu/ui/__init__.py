"""What people look at: the live display, closing summaries and figures."""
