"""Every run, in a database. What a session needs to hand runs over loads without SQLAlchemy."""
