"""The benchmarks. Importing a module registers those that it has."""
