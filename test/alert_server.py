"""A webhook on loopback, which can go down and come back."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

SECRET = "s3cr3t-t0ken"


class AlertServer:
    """While it is down it keeps its port, and drops each connection unanswered."""

    def __init__(self):
        self.messages, self.dropped, self.is_up = [], 0, True
        self.may_answer = threading.Event()
        self.may_answer.set()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                outer.may_answer.wait()
                if not outer.is_up:
                    outer.dropped += 1
                    return
                outer.messages.append(message)
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://user:{SECRET}@127.0.0.1:{self._server.server_port}/{SECRET}"

    @property
    def titles(self):
        return [message["title"] for message in self.messages]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.may_answer.set()
        self._server.shutdown()
        self._server.server_close()
