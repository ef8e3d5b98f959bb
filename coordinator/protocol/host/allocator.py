"""Having glibc keep freed memory for the next round.

By default it hands each freed message back to the kernel, and then faults in every page of the
next one. That costs as much as all the rest of a round.
"""

import ctypes
import platform

_KEEP_BYTES, _FROM_HEAP_BYTES = 64 << 20, 16 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

VARIABLES = {
    "MALLOC_TRIM_THRESHOLD_": str(_KEEP_BYTES),
    "MALLOC_MMAP_THRESHOLD_": str(_FROM_HEAP_BYTES),
}
"""The same for Mosquitto, as mute-broker.service has them."""


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, _KEEP_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _FROM_HEAP_BYTES)
