"""Every run, in a database. What a session needs to record runs loads without SQLAlchemy."""
