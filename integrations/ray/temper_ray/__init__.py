"""Places the processes of a Temper run on a Ray cluster. `temper submit` uploads and starts it."""
