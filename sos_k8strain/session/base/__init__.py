"""What every other package of the session uses: requests, waits and the project's folder."""
