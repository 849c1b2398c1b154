"""The network, as plain ``nn.Module`` objects."""
