"""The method's decisions, as functions of counts. Nothing here does I/O."""
