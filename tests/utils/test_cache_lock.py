"""Processes that miss the cache at once build the entry once."""

import subprocess
import sys
from pathlib import Path

CODE = """
import sys
from pathlib import Path
from stanlite.utils.cache import load_or_build

def build():
    print("built", flush=True)
    sys.stdin.read()
    return b"content"

print("started", flush=True)
print(load_or_build(Path("cache"), "key", build).decode())
"""


def test_second_process_uses_the_entry_of_the_first():
    with subprocess.Popen(
        [sys.executable, "-c", CODE], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        assert [first.stdout.readline().strip() for _ in range(2)] == [b"started", b"built"]
        command = [sys.executable, "-c", CODE]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as second:
            assert second.stdout.readline().strip() == b"started"
            try:
                second.wait(0.5)  # without the lock, it builds and exits
            except subprocess.TimeoutExpired:
                first.stdin.close()
            assert second.stdout.read().split() == [b"content"]
    assert len(list(Path("cache").iterdir())) == 1
