"""Ways to start a process with less than it would have. Each returns options for subprocess.Popen."""

import ctypes
import os
import resource

PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


def with_limits(**limits):
    """As in FSIZE=3000. They are soft limits, so that the test can lift them."""

    def apply():
        for name, value in limits.items():
            kind = getattr(resource, f"RLIMIT_{name}")
            resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))

    return {"preexec_fn": apply}


def with_disk_of(size):
    """No file can grow past `size`, which a program sees as it sees a full disk."""
    return with_limits(FSIZE=size)


def bound_by_permissions():
    """Root gives up its right to write to anything."""
    libc = ctypes.CDLL(None, use_errno=True)

    def drop():
        if os.geteuid() == 0 and libc.prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0) != 0:
            raise OSError(ctypes.get_errno(), "root's privileges cannot be dropped")

    return {"preexec_fn": drop}
