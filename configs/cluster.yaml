# rowcall run cluster.yaml --broker redis://HOST:6379/0
# Workers must reach the output: on a shared disk, or at s3://BUCKET/PREFIX.
input: sample/tickets.parquet
output: out/cluster
key: ticket_id
model: openai/gpt-6-luna
fallback: anthropic/claude-haiku-4-5
prompt: "Route this ticket: {{ text }}"
fields:
  team: [billing, shipping, returns, account, bug, sales]
limits: {rpm: 3000}  # for all workers together, to leave some of the key's quota to others
budget: {usd: 20}
