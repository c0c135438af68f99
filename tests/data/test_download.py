"""A real server on loopback that stalls, breaks off, and may know no ranges."""

import hashlib
import http.server
import random
import threading
import time
from pathlib import Path

import pytest

from wgan import UserError
from wgan.data import download

CONTENT = random.Random(0).randbytes(10_000)


@pytest.fixture
def server(monkeypatch):
    """Each answer follows the next of its `script`: so many bytes, then a stall of so long."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
            server.starts.append(start)
            if start >= len(CONTENT):
                return self.send_error(416)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(CONTENT) - start)
            self.end_headers()
            count, stall = server.script.pop(0) if server.script else (None, 0)
            self.wfile.write(CONTENT[start:][:count])
            time.sleep(stall)

        def log_message(self, *_):
            pass

    def fetch():
        url = f"http://127.0.0.1:{server.server_port}/file"
        download.download([url], Path("cache/file"), hashlib.md5(CONTENT).hexdigest())
        assert sorted(path.name for path in Path("cache").glob("*file*")) == ["file"]
        return Path("cache/file").read_bytes()

    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.ranges, server.script, server.starts, server.fetch = True, [], [], fetch
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_download_that_makes_progress_goes_on(server):
    server.script = [(1000, 1), (0, 0), *[(1000, 0)] * 8]
    assert server.fetch() == CONTENT
    assert server.starts == [0, 1000, *range(1000, 10_000, 1000)]


def test_one_that_broke_off_is_resumed_by_the_next_command(server):
    server.script = [(3000, 0), *[(0, 0)] * 4]
    with pytest.raises(UserError, match=r"download of .* failed.*again to resume"):
        server.fetch()
    assert server.fetch() == CONTENT and server.starts[-1] == 3000


def test_a_server_without_ranges_starts_again_but_not_for_ever(server):
    server.ranges, server.script = False, [(3000, 0)] * 6
    with pytest.raises(UserError, match="closed early"):
        server.fetch()
    assert server.fetch() == CONTENT


def test_what_a_killed_download_left_cannot_spoil_the_file(server):
    Path("cache").mkdir()
    Path("cache/.file.partial").write_bytes(bytes(100))
    with pytest.raises(UserError, match="checksum differs"):
        server.fetch()
    Path("cache/.file.partial").write_bytes(bytes(20_000))
    assert server.fetch() == CONTENT
