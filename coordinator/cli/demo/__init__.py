"""`mute demo`: train a small fleet, delete one client, watch, and give the receipt."""
