# rowcall schedule nightly.yaml
# The input holds only the latest rows. The results keep every row seen, the newest for each key.
input: sample/tickets.parquet
output: out/nightly
key: ticket_id
accumulate: true
schedule: {cron: "0 3 * * *", timezone: Europe/Berlin}
model: ollama/qwen3
prompt: "How does this customer feel? {{ text }}"
fields:
  mood: [calm, annoyed, angry]
tolerate: 0.01
