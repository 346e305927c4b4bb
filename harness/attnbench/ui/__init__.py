"""What people use: the commands, the Python API, and the terminal."""
