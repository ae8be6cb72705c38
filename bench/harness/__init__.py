"""Runs shardgate beside its peers. bench/README.md gives the method."""
