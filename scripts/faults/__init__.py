"""Checks that shardgate holds under faults. docs/testing.md describes the commands."""
