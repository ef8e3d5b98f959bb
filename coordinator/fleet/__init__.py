"""The nodes: reaching them, keeping them in step with the ledger, and giving them rounds."""
