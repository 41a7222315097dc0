"""A short run of `make torture`, with every kind of fault."""

from torture.run import torture


def test_syncs_survive_torture(installation):
    torture(installation, fault_count=30, seed=1)
