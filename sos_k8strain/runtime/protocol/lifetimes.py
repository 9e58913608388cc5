"""How long an agent gives its ranks, and how it ends. The kernel relies on these too."""

GRACE_SECONDS = 1.0  # for ranks to close their files when their run is replaced or released
LAST_GRACE_SECONDS = 15.0  # where nobody waits: for exit handlers, such as an experiment tracker's upload
STRAGGLER_SECONDS = 2.0  # after one rank fails, for the others to meet the same error by themselves
EXIT_IDLE = 0
EVICTION_LIMIT_BYTES = 1 << 20  # the size limit of the volume that an agent overfills to have its pod evicted
