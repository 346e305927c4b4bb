"""The operators, one in each folder, and the cases that they make. Importing them needs only the standard library."""
