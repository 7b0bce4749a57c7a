"""One resident engine per project, and its thin client."""
