"""Strikes two syncs with random faults while a producer publishes, then checks their targets."""
