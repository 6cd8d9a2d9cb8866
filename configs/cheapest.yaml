# Every saving at once. The cascade pays from a few thousand rows on.
input: sample/tickets.parquet
output: out/cheapest
key: ticket_id
model: openai/gpt-6-luna
system: You route the support tickets of an online shop.
prompt: "{{ text }}"
fields:
  team: [billing, shipping, returns, account, bug, sales]
cascade: {text: text, agreement: 0.95}
pack: 20
mode: batch
dedupe: true
budget: {usd: 5}
