# Pick a label for each row on this machine, and say how sure each pick is.
input: sample/tickets.parquet
output: out/labelling
key: ticket_id
model: local/minilm
prompt: "{{ text }}"
fields:
  topic:
    enum:
      money: Charges, invoices, refunds, prices and quotes
      parcel: Delivery, tracking, returns and damaged goods
      website: Logging in, the account, errors and crashes
examples:
  - {input: The box arrived crushed., answer: {topic: parcel}}
probabilities: true
