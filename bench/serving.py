"""What `serve` adds to a request: the same rows through it and through the bare worker, in turn."""

import json
import re
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

from shared import TOOLKIT


def main(bundle: Path, rows: Path) -> None:
    one = ["--threads", "1", str(bundle)]
    pipe = subprocess.PIPE
    with (
        subprocess.Popen([TOOLKIT, "worker", *one], stdin=pipe, stdout=pipe) as worker,
        subprocess.Popen([TOOLKIT, "serve", "--port", "0", *one], stderr=pipe, text=True) as server,
    ):
        assert worker.stdin
        assert worker.stdout
        assert server.stderr
        port = next(int(found[1]) for line in server.stderr if (found := re.search(r"http://.*:(\d+)", line)))
        connection = socket.create_connection(("127.0.0.1", port))
        bare = []
        served = []
        for row in rows.read_text().splitlines():
            text = json.loads(row)["text"]
            line = json.dumps({"answer": {"text": text, "way": {"prompt": 0, "decoding": "constrained"}}})
            body = json.dumps({"text": text})
            request = f"POST /predict HTTP/1.1\r\nHost: here\r\nContent-Length: {len(body)}\r\n\r\n{body}"
            response = b""
            began = time.perf_counter()
            worker.stdin.write(f"{line}\n".encode())
            worker.stdin.flush()
            assert worker.stdout.readline()
            between = time.perf_counter()
            connection.sendall(request.encode())
            while not response.endswith(b"}"):
                received = connection.recv(4096)
                if not received:
                    sys.exit("the server has ended")
                response += received
            bare.append(between - began)
            served.append(time.perf_counter() - between)
            assert response.startswith(b"HTTP/1.1 200"), response
        connection.close()
        server.terminate()
    worker_ms = statistics.median(bare) * 1e3
    serve_ms = statistics.median(served) * 1e3
    print(f"\nLatency p50: {serve_ms:.3f} ms through serve, {worker_ms:.3f} ms through the bare worker")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
