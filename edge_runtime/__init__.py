"""One node: its agent, its store and the worlds it acts in."""
