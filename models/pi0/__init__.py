"""π0: PaliGemma reads the scene once, and an action expert turns noise into a chunk of actions."""
