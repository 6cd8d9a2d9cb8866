"""Inputs that are a Delta or Iceberg table, whose folder also holds rows that were deleted.

Each format's library lists a snapshot's files and deleted rows, and rowcall reads the files itself.
deltalake scans only whole tables, in no order, and pyiceberg holds a whole file in memory.
"""
