"""Wire formats: each turns a request into bytes, and bytes into a reply. None does any I/O.

To add one:

1. Subclass `Wire`. Set `api` and `route`, and write `fixed_body`, `conversation` and `read`. For
   tools, add `tool_fields`.
2. Add it to `_FORMATS` in `providers/remote.py`, and its name to `WireName`.
3. Name it as a vendor's `wire` in `providers/vendors/table.py`.
4. To test it, teach it to the fake provider, in `testbed/fake/wires/`.
"""
