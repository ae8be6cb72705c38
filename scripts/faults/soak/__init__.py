"""Every protocol at once, while everything around the proxy fails."""
