"""What each column and view is. Training infers it once, and every door reads rows by it."""
