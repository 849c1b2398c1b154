"""What the Lightning module needs that is neither a hook nor the network."""
