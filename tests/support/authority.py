"""A real RFC 3161 authority on loopback: `openssl ts` behind an HTTP handler."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from rfc3161_client import TimestampRequestBuilder

from kestrel.publiclog.stamps import roots_file, stamp_line, stamped_message, stamps_file

CONFIGURATION = """
[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256, sha512
ess_cert_id_alg = sha256
"""


class Authority:
    """`answer` turns a query into a status and a body; set it to misbehave."""

    def __init__(self, folder, name="Loopback Root"):
        if not shutil.which("openssl"):
            pytest.skip("needs openssl on the PATH")
        folder.mkdir(exist_ok=True)
        self.folder, self.root, self.queries = folder, folder / "root.pem", []
        self.answer = self.honestly
        (folder / "tsa.cnf").write_text(CONFIGURATION)
        (folder / "serial").write_text("01\n")
        new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        self.openssl(f"{new} -keyout root.key -out root.pem -subj", f"/CN={name}")
        self.openssl(
            f"{new} -keyout signer.key -out signer.pem -subj /CN=Signer -CA root.pem"
            " -CAkey root.key -addext extendedKeyUsage=critical,timeStamping"
            " -addext basicConstraints=CA:FALSE"
        )

    def openssl(self, command, *more):
        arguments = ["openssl", *command.split(), *more]
        return subprocess.run(arguments, cwd=self.folder, check=True, capture_output=True).stdout

    def reply(self, query, options=""):
        (self.folder / "query").write_bytes(query)
        return self.openssl(f"ts -reply -config tsa.cnf -queryfile query {options}")

    def honestly(self, query):
        return 200, self.reply(query)

    def line(self, seq, digest, options=""):
        query = TimestampRequestBuilder().data(stamped_message(seq, digest)).build().as_bytes()
        return stamp_line(seq, digest, self.reply(query, options))

    def stamp(self, log, options=""):
        """As a daemon would, for the head of a `Log`."""
        shutil.copy(self.root, roots_file(log.path))
        with stamps_file(log.path).open("ab") as file:
            file.write(self.line(log.seq, log.head, options))

    @contextmanager
    def served(self):
        authority = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                query = self.rfile.read(int(self.headers["Content-Length"]))
                authority.queries.append((self.headers["Content-Type"], query))
                status, body = authority.answer(query)
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/"
            finally:
                server.shutdown()
