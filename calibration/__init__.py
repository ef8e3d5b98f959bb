"""What is measured or fitted, by driving the real coordinator and agent code."""
