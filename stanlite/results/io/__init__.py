"""The stored run format, and atomic file operations."""
