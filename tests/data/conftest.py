import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def server(monkeypatch):
    """Serves `server.files` on loopback. A name in `server.cut` breaks off halfway."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.lstrip("/")
            httpd.requests.append(name)
            if name not in httpd.files:
                self.send_error(404)
                return
            content = httpd.files[name]
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * httpd.serves_ranges
            httpd.starts.append(start)
            if start >= len(content):
                self.send_error(416)
                return
            content = content[start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if name in httpd.cut else content)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.files, httpd.cut, httpd.requests = {}, set(), []
        httpd.serves_ranges, httpd.starts = True, []
        httpd.url = f"http://127.0.0.1:{httpd.server_port}/"
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()
