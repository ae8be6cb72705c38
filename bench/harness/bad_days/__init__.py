"""How a balancer behaves when things go wrong: `bench/bad-days`."""
