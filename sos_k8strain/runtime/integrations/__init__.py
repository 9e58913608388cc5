"""What single frameworks need inside a rank."""
