"""Finding the cause of a wrong output, and telling a mistake from the noise of a lossy kernel."""
