# rowcall run agent.yaml --allow-code
input: sample/tickets.parquet
output: out/agent
key: ticket_id
model: openai/gpt-6-luna
system: Draft a reply to the ticket. Look up the shop's policy before you promise anything.
prompt: "{{ text }}"
fields:
  reply: string
  needs_a_person: boolean
tools: [datetime, "shop:policy"]
validators: ["shop:reply_is_short"]
max_requests: 5
transcript: true
