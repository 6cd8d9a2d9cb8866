"""rowcall beside other tools, against the fake provider. docs/benchmarks.md has the method."""
