"""A sum of nodes' vectors that shows the server no single vector.

The semi-honest protocol of Bonawitz et al., "Practical Secure Aggregation for Privacy-Preserving
Machine Learning" (CCS 2017, figure 4 without its signatures), over any transport.
"""

from fedweave_core.protocol.secure_sum.participant import Participant
from fedweave_core.protocol.secure_sum.protocol import MIN_PARTICIPANTS
from fedweave_core.protocol.secure_sum.server import SumAborted, SumResult, secure_sum

__all__ = ["MIN_PARTICIPANTS", "Participant", "SumAborted", "SumResult", "secure_sum"]
