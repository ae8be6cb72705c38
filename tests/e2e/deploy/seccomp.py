"""Runs a command under a container's seccomp profile, with libseccomp as the runtimes do.

Usage: seccomp.py PROFILE COMMAND...
"""

import ctypes
import json
import os
import sys
from pathlib import Path

ALLOW = 0x7FFF0000
ERRNO = 0x00050000
OPERATORS = {"SCMP_CMP_MASKED_EQ": 7}


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


def main() -> None:
    profile = json.loads(Path(sys.argv[1]).read_text())
    assert profile["defaultAction"] == "SCMP_ACT_ERRNO"
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ERRNO | profile["defaultErrnoRet"]))
    for rule in profile["syscalls"]:
        assert rule["action"] == "SCMP_ACT_ALLOW"
        tests = [
            Comparison(test["index"], OPERATORS[test["op"]], test["value"], test["valueTwo"])
            for test in rule.get("args", [])
        ]
        array = (Comparison * len(tests))(*tests)
        for name in rule["names"]:
            number = library.seccomp_syscall_resolve_name(name.encode())
            assert library.seccomp_rule_add_array(context, ALLOW, number, len(tests), array) == 0, name
    assert library.seccomp_load(context) == 0
    os.execv(sys.argv[2], sys.argv[2:])


if __name__ == "__main__":
    main()
