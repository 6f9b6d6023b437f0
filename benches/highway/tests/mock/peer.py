"""Sends a file over TCP when given a folder, and otherwise fetches one."""

import os
import socket
import sys
from pathlib import Path

if len(sys.argv) > 1:
    with socket.create_server((os.environ["IP"], int(os.environ["PORT"]))) as listener:
        while True:
            with listener.accept()[0] as connection:
                connection.sendall(Path(sys.argv[1] + connection.recv(100).decode()).read_bytes())

host, _, rest = os.environ["REQUESTS"].removeprefix("https://").partition(":")
port, _, name = rest.partition("/")
with socket.create_connection((host, int(port))) as connection:
    connection.sendall(f"/{name}".encode())
    Path(os.environ["DOWNLOADS"], name).write_bytes(connection.makefile("rb").read())
