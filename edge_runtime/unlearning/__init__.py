"""A node's part in a deletion: contain, erase, find the subspace, audit."""
