"""What ranks print, display and report, on its way to the screen."""
