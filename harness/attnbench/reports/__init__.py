"""What people read. Everything here works from rows alone."""
