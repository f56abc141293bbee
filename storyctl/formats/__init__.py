"""The file formats that hold stories."""
