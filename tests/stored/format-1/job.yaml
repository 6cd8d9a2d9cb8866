# Its output folder was written in format 1. Never change either: every release must open them.
input: rows.csv
output: output
model: {name: sim, base_url: "http://127.0.0.1:1/v1", price: {input: 1, output: 2}}
system: Label each ticket.
prompt: "Ticket: {{ text }}"
fields:
  label: [billing, bug, sales, other]
  ref: integer
