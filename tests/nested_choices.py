"""One simulated choice sample in both layouts, and the nested logit that generated it."""

from tests import gallery, samples

WIDE_DATA, LONG_DATA = samples.simulate_wide(), samples.simulate_long()
NESTED = "available av\nutility ~ price + time\nreference d\n" + gallery.NESTS
