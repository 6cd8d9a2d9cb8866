"""Have a provider's Batch API answer the rows. See docs/howto/pay-less.md."""
