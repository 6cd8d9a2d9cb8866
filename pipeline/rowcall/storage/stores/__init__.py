"""Object stores. `kinds.py` lists them, and only it is imported until one is used.

They are reached through obstore. pyarrow's file systems give no ETags, and add a request or two to
each read and delete.
"""
