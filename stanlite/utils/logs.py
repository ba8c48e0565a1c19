"""Warnings for the user, which go to the logger "stanlite"."""

from collections.abc import Iterable


def log_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        import logging

        logging.getLogger("stanlite").warning(message)
