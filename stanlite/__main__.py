from stanlite.cli import run

run()
