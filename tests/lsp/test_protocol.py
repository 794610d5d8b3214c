"""Requirements of the Language Server Protocol that an ordinary editor session does not reach."""

import json
import subprocess
import sys

import pytest


class Connection:
    """A JSON-RPC client of `choicec lsp`."""

    def __init__(self, process, capabilities):
        self.process, self.received, self.request_count = process, [], 0
        self.send_request("initialize", {"capabilities": capabilities, "processId": None})
        self.send_message(method="initialized", params={})

    def send_message(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def send_request(self, method, params=None):
        self.request_count += 1
        self.send_message(id=self.request_count, method=method, params=params)
        while True:
            length = int(self.process.stdout.readline().split(b":")[1])
            while self.process.stdout.readline().strip():
                pass
            message = json.loads(self.process.stdout.read(length))
            if "method" not in message:
                assert "error" not in message
                return message["result"]
            self.received.append(message)

    def get_symbols(self, uri):
        return self.send_request("textDocument/documentSymbol", {"textDocument": {"uri": uri}})

    def get_params(self, method):
        self.get_symbols("untitled:barrier")
        return [message["params"] for message in self.received if message["method"] == method]


def start_server():
    command = [sys.executable, "-m", "choicec", "lsp"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.fixture(scope="module")
def connection():
    capabilities = {"workspace": {"didChangeWatchedFiles": {"dynamicRegistration": True}}}
    with start_server() as process:
        yield Connection(process, capabilities)
        process.kill()


def test_server_registers_a_file_watcher(connection):
    (params,) = connection.get_params("client/registerCapability")
    (registration,) = params["registrations"]
    assert registration["method"] == "workspace/didChangeWatchedFiles"
    assert "choice,csv" in registration["registerOptions"]["watchers"][0]["globPattern"]


def test_request_for_unopened_document_reads_the_file(connection, tmp_path):
    (tmp_path / "a.choice").write_text("let z = x * 2\ny ~ z\n")
    assert connection.get_symbols((tmp_path / "a.choice").as_uri())
    assert connection.get_symbols((tmp_path / "absent.choice").as_uri()) == []
    position = {"line": 1, "character": 4}
    for name in ("a.choice", "absent.choice"):
        params = {
            "textDocument": {"uri": (tmp_path / name).as_uri()},
            "position": position,
            "range": {"start": position, "end": position},
            "context": {"includeDeclaration": True, "diagnostics": [], "triggerKind": 1},
            "options": {"tabSize": 2, "insertSpaces": True},
        }
        for method in ("completion", "formatting", "codeAction", "semanticTokens/full"):
            connection.send_request(f"textDocument/{method}", params)
        for method in ("hover", "definition", "references"):
            result = connection.send_request(f"textDocument/{method}", params)
            assert bool(result) == (name == "a.choice")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('data "sales.csv"\ny ~ x\n', []),
        ('extends "base.choice"\nprior x ~ Normal(0, 1)\n', []),
        ('data "sales.csv"\ny ~ lgo(x)\n', ["unknown-function"]),
    ],
)
def test_git_revision_is_checked_without_its_files(connection, text, expected):
    uri = "git:/project/a.choice?%7B%22ref%22%3A%22HEAD%22%7D"
    document = {"uri": uri, "languageId": "choice", "version": 1, "text": text}
    connection.send_message(method="textDocument/didOpen", params={"textDocument": document})
    published = connection.get_params("textDocument/publishDiagnostics")[-1]
    assert [diagnostic["code"] for diagnostic in published["diagnostics"]] == expected


@pytest.mark.parametrize(("sends_shutdown", "expected"), [(True, 0), (False, 1)])
def test_exit_status_depends_on_shutdown(sends_shutdown, expected):
    with start_server() as process:
        connection = Connection(process, {})
        assert connection.get_params("client/registerCapability") == []
        if sends_shutdown:
            connection.send_request("shutdown")
        connection.send_message(method="exit")
        assert process.wait(60) == expected
