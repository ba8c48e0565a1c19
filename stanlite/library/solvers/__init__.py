"""Stan's higher-order functions. docs/differences.md lists their numerical methods."""
