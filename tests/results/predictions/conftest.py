import pytest

from stanlite.results.predictions import dispatch


@pytest.fixture
def recomputed_statistics(monkeypatch):
    """Keep `predict` from fixing a centre, so that simple programs test the detection of pooled rows."""
    monkeypatch.setattr(dispatch, "_can_fix_statistics", lambda model, changed: False)
