"""One kernel's pool, run and variables. A session never runs the user's code itself."""
