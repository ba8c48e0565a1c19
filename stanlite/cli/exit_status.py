"""The exit statuses that click does not define."""

INTERRUPTED_STATUS = 130  # the shell's status for termination by SIGINT
