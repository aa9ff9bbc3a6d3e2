"""Reading and writing: arrays, names, tables and files."""
