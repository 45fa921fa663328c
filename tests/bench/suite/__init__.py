"""The benchmark suite. `groups` has the benchmarks, and the other modules their tools."""
