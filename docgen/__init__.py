"""Writes the manual's reference from the code. `make docs` runs it.

Each page starts with text that a person edits. All that follows its marker is replaced.
"""
