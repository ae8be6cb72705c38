"""What a request costs: `bench/speed`."""
