"""What the coordinator, the nodes and the operators must agree on."""
