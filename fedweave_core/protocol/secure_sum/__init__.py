"""Sums of nodes' vectors that show the server no single vector, in two round trips.

The double masking of Bonawitz et al. (CCS 2017) on the sparse graphs of Bell et al. (CCS 2020),
for a server that follows the protocol. `docs/privacy.md` says where this differs from them.
"""
