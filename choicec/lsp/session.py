"""The open specs, their diagnostics, and the worker that reads their data."""

import asyncio
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from choicec.dsl.diagnostics import Diagnostic, SpecError
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.nodes import Span
from choicec.dsl.syntax.parsing import Parser, read_text
from choicec.lsp.documents import Document
from choicec.lsp.position_encoding import PositionConverter
from choicec.lsp.worker_protocol import DataInfo, WorkerRequest

_DEBOUNCE_SECONDS = 0.3
"""The data are read once typing pauses."""
_MAX_RESPONSE_BYTES = 1 << 28


@dataclass
class OpenSpec:
    document: Document
    data_info: DataInfo = field(default_factory=DataInfo)
    data_info_document: Document | None = None

    def is_current(self, span: Span | None) -> bool:
        """Return whether the line at `span` is unchanged since `data_info` was computed."""
        old, new = self.data_info_document, self.document
        if old is None or span is None:
            return False
        return old.get_line(span.file, span.line) == new.get_line(span.file, span.line)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The static diagnostics, and the data diagnostics on unchanged lines, which are
        retained so that they do not flicker.
        """
        retained = (
            diagnostic
            for diagnostic in self.data_info.diagnostics
            if self.is_current(diagnostic.span)
        )
        diagnostics = list(dict.fromkeys([*self.document.analysis.diagnostics, *retained]))
        if self.document.file is None:  # There is no directory to resolve its paths against.
            return [
                diagnostic for diagnostic in diagnostics if diagnostic.code != "unreadable-file"
            ]
        return diagnostics


class Session(LanguageServer):
    def __init__(self) -> None:
        super().__init__("choicec", version("choicec"), types.TextDocumentSyncKind.Full)
        self.specs: dict[str, OpenSpec] = {}
        self.parser = Parser()
        self.received_shutdown = False
        self._pending_uris: dict[str, None] = {}
        self._reader: asyncio.Task[None] | None = None
        self._worker: asyncio.subprocess.Process | None = None

    def get_spec(self, uri: str) -> OpenSpec:
        """Return the open spec at `uri`, or else the one on disk; it is empty if unreadable."""
        if uri in self.specs:
            return self.specs[uri]
        file, text = _to_file_path(uri), ""
        if file and os.path.isfile(file):
            with suppress(SpecError):
                text = read_text(Path(file))
        return OpenSpec(Document(file, text, self.parser, self.get_open_texts()))

    def create_converter(self, document: Document) -> PositionConverter:
        return PositionConverter(document, self.workspace.position_codec)

    def get_uri(self, file: str | None, default_uri: str) -> str:
        """Return the URI of `file`, as the client wrote it if the file is open, or `default_uri`
        if `file` is None.
        """
        if file is None:
            return default_uri
        real_path = os.path.realpath(file)
        open_uris = (
            uri
            for uri, open_spec in self.specs.items()
            if _get_real_path(open_spec.document) == real_path
        )
        return next(open_uris, Path(os.path.abspath(file)).as_uri())

    def get_open_texts(self) -> dict[str, str]:
        documents = (entry.document for entry in self.specs.values())
        return {path: entry.text for entry in documents if (path := _get_real_path(entry))}

    def update_document(self, uri: str, text: str | None) -> None:
        """Set the text of the spec at `uri`, or close it if `text` is None, and refresh the
        specs that extend it.
        """
        if text is None and uri not in self.specs:
            return
        changed = (
            self._refresh_document(uri, text) if text is not None else self.specs.pop(uri).document
        )
        if text is None:
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        for other_uri, open_spec in list(self.specs.items()):
            if other_uri != uri and _get_real_path(changed) in open_spec.document.bases:
                self._refresh_document(other_uri, open_spec.document.text)

    def refresh_all(self) -> None:
        for uri, open_spec in list(self.specs.items()):
            self._refresh_document(uri, open_spec.document.text)

    def to_lsp_diagnostic(self, uri: str, diagnostic: Diagnostic) -> types.Diagnostic:
        document = self.get_spec(uri).document
        converter, span = self.create_converter(document), document.get_local_span(diagnostic)
        message, related = f"{diagnostic.message}\n{diagnostic.hint}", None
        if diagnostic.span and diagnostic.span != span:
            message = f"in {Path(diagnostic.span.file or '').name}: {message}"
            base_location = types.Location(
                self.get_uri(diagnostic.span.file, uri), converter.to_range(diagnostic.span)
            )
            related = [types.DiagnosticRelatedInformation(base_location, diagnostic.message)]
        return types.Diagnostic(
            converter.to_range(span),
            message,
            types.DiagnosticSeverity[diagnostic.severity.title()],
            code=diagnostic.code,
            source="choicec",
            tags=[types.DiagnosticTag.Unnecessary]
            if diagnostic.code == "unused-definition"
            else None,
            related_information=related,
        )

    async def stop_worker(self) -> None:
        if self._reader:
            self._reader.cancel()
            await asyncio.wait([self._reader])
        if self._worker and self._worker.returncode is None:
            self._worker.kill()
            await self._worker.communicate()

    def _refresh_document(self, uri: str, text: str) -> Document:
        file = _to_file_path(uri)
        document = Document(file, text, self.parser, self.get_open_texts())
        open_spec = self.specs.setdefault(uri, OpenSpec(document))
        open_spec.document = document
        # The data of a revision (`git:`) or of a virtual file system are not on this disk.
        if document.spec.find_first(st.Data) and (file or uri.startswith("untitled:")):
            self._pending_uris[uri] = None
            if self._reader is None or self._reader.done():
                self._reader = asyncio.ensure_future(self._read_data())
        elif document.analysis.can_bind:
            open_spec.data_info = DataInfo()
        self._publish_diagnostics(uri)
        return document

    def _publish_diagnostics(self, uri: str) -> None:
        lsp_diagnostics = [
            self.to_lsp_diagnostic(uri, diagnostic) for diagnostic in self.specs[uri].diagnostics
        ]
        document_version = self.workspace.get_text_document(uri).version
        self.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(uri, lsp_diagnostics, document_version)
        )

    async def _read_data(self) -> None:
        """Send the pending specs to the worker one at a time, each with its latest text."""
        while self._pending_uris:
            await asyncio.sleep(_DEBOUNCE_SECONDS)
            uri = next(iter(self._pending_uris))
            del self._pending_uris[uri]
            if open_spec := self.specs.get(uri):
                document = open_spec.document
                open_texts = {
                    path: t for path, t in self.get_open_texts().items() if path in document.bases
                }
                request = WorkerRequest(
                    file=document.file, text=document.text, open_texts=open_texts
                )
                open_spec.data_info, open_spec.data_info_document = (
                    await self._request_data_info(request),
                    document,
                )
                if uri in self.specs:
                    self._publish_diagnostics(uri)

    async def _request_data_info(self, request: WorkerRequest) -> DataInfo:
        if self._worker is None or self._worker.returncode is not None:
            # With -P, no file in the working directory can shadow a module.
            self._worker = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "choicec.lsp.worker"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                limit=_MAX_RESPONSE_BYTES,
            )
        assert self._worker.stdin and self._worker.stdout
        self._worker.stdin.write(request.model_dump_json().encode() + b"\n")
        if response := await self._worker.stdout.readline():
            return DataInfo.model_validate_json(response)
        await self._worker.wait()
        message = "choicec could not read the data, perhaps for lack of memory."
        self.window_log_message(types.LogMessageParams(types.MessageType.Warning, message))
        return DataInfo()


def _to_file_path(uri: str) -> str | None:
    return to_fs_path(uri) if uri.startswith("file:") else None


def _get_real_path(document: Document) -> str | None:
    return os.path.realpath(document.file) if document.file else None
