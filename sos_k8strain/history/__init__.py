"""Every run, in a database. Only `entries`, `instalments`, `place` and `scribe` load without SQLAlchemy."""
