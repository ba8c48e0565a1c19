"""Source-to-source transforms of a typed syntax tree."""
