"""Infrastructure that knows nothing of Stan: the disk cache, option declarations and the recursion limit."""
