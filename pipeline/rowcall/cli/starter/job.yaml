# Route support tickets to teams. Run it with: rowcall run job.yaml
# Running it again is always safe: only rows that have no answer yet are sent.

input: tickets.parquet  # a file, a folder or a glob; paths are relative to this file
output: out             # gets results.parquet, errors.parquet and summary.json
key: ticket_id          # names a row in the error table

# local/minilm runs on this machine, with no key and no server, after a download of 23 MB.
# It can only pick labels by topic. For a model that can reason, change this one line to:
#   model: openai/gpt-6-luna            (reads OPENAI_API_KEY)
#   model: anthropic/claude-haiku-4-5   (reads ANTHROPIC_API_KEY)
#   model: ollama/qwen3                 (after `ollama pull qwen3`)
model: local/minilm

# Instructions go in `system`, and the row in `prompt`: a Jinja template over its columns.
system: You route the support tickets of an online shop to the team that should answer them.
prompt: "{{ text }}"

# Each field becomes a typed column. Say what each label means, in the words that rows use.
fields:
  team:
    enum:
      billing: Charges, payments, cards, invoices, receipts, tax and subscription fees
      shipping: Delivery of an order, tracking, couriers, and parcels that are late or lost
      returns: Returning or exchanging an item that is damaged, faulty, wrong or does not fit
      account: Logging in, passwords, email address, profile, privacy and closing an account
      bug: The website or app crashes, freezes, shows an error or does not load
      sales: Bulk orders, quotes, wholesale prices, discounts and partnerships for businesses
  # With a chat model, fields can be of any type:
  # urgent: {type: boolean, description: Needs an answer today}
  # summary: {type: string, description: The request in ten words or fewer}
