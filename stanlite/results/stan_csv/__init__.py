"""Reads and writes the CSV files of CmdStan."""
