"""Refuses, and notes, every attempt of this process to reach beyond loopback.

The tests put this folder on PYTHONPATH, so each Python process that they start loads it.
"""

import ipaddress
import os
import sys


def _is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "localhost")


def _audit(event, args):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if not _is_loopback(host):
        with open(os.environ["TEST_ESCAPE_LOG"], "a") as log:
            print(event, host, file=log)
        raise OSError(f"the tests may not reach {host}")


sys.addaudithook(_audit)
