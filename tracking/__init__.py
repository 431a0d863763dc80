"""The run folder, W&B and the report."""
