"""Throwaway PostgreSQL clusters and emulators for the tests, the demo and the benchmarks."""
