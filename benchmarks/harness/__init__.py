"""What the benchmarks share: server processes, the load generator, peers and reports."""
