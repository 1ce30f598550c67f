"""The loss, the sharded step, the loop that repeats it, and its checkpoints."""

CHECKPOINTS = "checkpoints"  # The folder of a stage that holds them.
