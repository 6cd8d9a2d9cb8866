"""The Python API. Its names are exported by `rowcall` itself, which imports each on first use."""
