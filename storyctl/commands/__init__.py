"""One module for each command: its flags, its function and what it prints."""
