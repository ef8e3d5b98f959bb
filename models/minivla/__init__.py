"""MiniVLA: two vision towers, a projector and a Qwen2 decoder that emits action tokens."""
