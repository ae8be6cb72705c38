"""A server for the process driver to run. Files in its directory steer it.

It does not handle SIGTERM, so a request that is in flight when it is stopped fails.
"""

import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self) -> None:
        while self.path == "/slow" and not Path("release").exists():
            time.sleep(0.01)
        refuses = Path("not-ready").exists() or Path(f"fail{self.path}").is_file()
        body = f"{os.getpid()} {os.environ.get('VERSION', '')}".encode()
        self.send_response(503 if refuses else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        with Path("asked").open("a") as asked:
            print(self.path, file=asked)


def burn_when_told() -> None:
    while True:
        if not Path("burn").exists():
            time.sleep(0.02)


def main() -> None:
    threading.Thread(target=burn_when_told, daemon=True).start()
    if "FAMILY" in os.environ:
        child = subprocess.Popen(["sleep", "60"], start_new_session=True)
        Path(f"child-of-{os.getpid()}").write_text(str(child.pid))
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()


main()
