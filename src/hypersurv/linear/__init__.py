"""The ridge Cox models that stand beside a network."""
