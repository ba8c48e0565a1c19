"""The transform that sums integer parameters out of a program. docs/architecture.md describes its stages."""
