"""A node's service: its answers to the coordinator, and the jobs behind them."""
