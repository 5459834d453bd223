"""Reading files and frames into typed columns, and writing tables. `read.py` is the entry."""
