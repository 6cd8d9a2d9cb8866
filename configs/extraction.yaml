# Turn free text into typed columns. `quote_of` rejects words that are not in the ticket.
input: sample/tickets.parquet
output: out/extraction
key: ticket_id
model: openai/gpt-6-luna
system: Extract only what the ticket says. Leave out what it does not.
prompt: "{{ text }}"
fields:
  request: {quote_of: text, description: The words that say what the customer wants}
  order_number: {type: string, optional: true}
  items:
    type: array
    items:
      fields:
        name: string
        quantity: {type: integer, optional: true}
tolerate: 0.02
