"""From a Spec and its data to something that can be sampled."""

import numpy as np

# glibc gives freed memory back to the system, and faults it in again, until it has freed one large
# block. Loops over arrays of a few megabytes run up to three times as fast after that.
np.empty(30_000_000, np.uint8)
