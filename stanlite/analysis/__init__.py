"""Static analyses of a typed syntax tree."""
