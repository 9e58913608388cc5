"""Back ends whose pods a training operator makes."""
