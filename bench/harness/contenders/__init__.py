"""Each contender turns a `Job` into its own best configuration."""
