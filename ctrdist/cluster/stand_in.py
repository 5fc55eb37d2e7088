"""What a private Ray runs in Python's place. It asks the `forking` server for a process, and lives as long as that."""

import json
import os
import socket
import sys

if __name__ == "__main__":
    address, *arguments = sys.argv[1:]
    try:
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(address)
            server.sendall(json.dumps([arguments, dict(os.environ)]).encode() + b"\n")
            server.recv(1)
    except OSError:  # the server has died, perhaps for lack of memory
        os.execv(sys.executable, [sys.executable, *arguments])
