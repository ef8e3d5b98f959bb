"""Reading LeRobot data sets. Only `choices` and `reader` import without the `lerobot` extra."""
