"""From users' files to stories: tables, datasets, splits and photos."""
