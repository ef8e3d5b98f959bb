"""The operator's side of a testbed: rounds, the ledger, deletions and the shell."""
