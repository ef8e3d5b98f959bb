"""Installing MUTE on a testbed's machines. docs/jetson.md says what goes where."""
