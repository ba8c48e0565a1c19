"""Run-time tests of derived results. They evaluate programs, and depend on no recogniser of statements."""
