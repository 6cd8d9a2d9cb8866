"""`rowcall forget`: erase rows, and every answer to them, from all files of an output.

`command.py` takes the steps in an order that is safe to kill. docs/howto/forget.md lists what is
out of reach. These are the places in which a row's data can lie, and what becomes of each:

published tables         The rows are taken out, in each variant, sample and snapshot.
summary.json             Rows are counted again. Examples, keys and a pause's reason are replaced.
ledger/                  The segments that hold the rows' records are written again.
journal/, sealed/        Their answers join the ledger first, as do those of journals in Redis.
shards/                  Deleted.
batches/                 They hold prompts, so `forget` refuses while a batch is at the provider.
steps/, accumulated/     The rows are taken out.
embeddings/              A text's vector is taken out, unless a live row has the same text.
published/, cascade/     Ids and keys are taken out, and the manifest is deleted.
schedule.json, refused/  Every message is erased, since one may quote a row. So are detached logs.
report.html              Deleted, as is any file that a crash left half written.
index/, *.bin            Deleted. They are caches of hashes, paths and the examples' vectors.

No row's record holds another's data. Of a pack's reply each row stores only its own part, and a
transcript never holds the nearest examples.
"""
