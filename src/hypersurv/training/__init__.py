"""The Lightning module, and what its hooks need: devices, selection and scoring."""
