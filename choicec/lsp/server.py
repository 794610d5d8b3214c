"""The LSP request and notification handlers."""

import os
import re
from contextlib import suppress
from pathlib import Path

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from choicec.dsl.diagnostics import SpecError
from choicec.dsl.ir.symbol_index import SymbolOccurrence
from choicec.dsl.syntax.formatter import format_spec
from choicec.dsl.syntax.parsing import read_text
from choicec.lsp import completion, edits, structure
from choicec.lsp.documents import Document
from choicec.lsp.hover import get_hover_text
from choicec.lsp.session import Session

server = Session()

_PositionParams = (
    types.DefinitionParams | types.ReferenceParams | types.PrepareRenameParams | types.RenameParams
)
_Occurrences = list[tuple[Document, SymbolOccurrence]]
_WATCHED_FILES = (
    "**/*.{choice,csv,tsv,txt,gz,bz2,xz,zst,zip,parquet,pq,feather,arrow,dta,xlsx,xlsm,xls,ods}"
)


@server.feature(types.INITIALIZED)
def _register_file_watcher(_: types.InitializedParams) -> None:
    """A client reports changes to bases and data files only if the server asks for them."""
    workspace = server.client_capabilities.workspace
    capability = workspace.did_change_watched_files if workspace else None
    if capability and capability.dynamic_registration:
        watchers = [types.FileSystemWatcher(_WATCHED_FILES)]
        registration = types.Registration(
            "choicec-files",
            types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
            types.DidChangeWatchedFilesRegistrationOptions(watchers),
        )
        server.client_register_capability(types.RegistrationParams([registration]))


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _handle_edit(
    params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams,
) -> None:
    uri = params.text_document.uri
    server.update_document(uri, server.workspace.get_text_document(uri).source)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _handle_close(params: types.DidCloseTextDocumentParams) -> None:
    server.update_document(params.text_document.uri, None)


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _handle_file_change(_: object) -> None:
    server.refresh_all()


@server.feature(types.SHUTDOWN)
async def _handle_shutdown(_: None) -> None:
    server.received_shutdown = True
    await server.stop_worker()


@server.feature(
    types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=list("~(["))
)
def _handle_completion(params: types.CompletionParams) -> list[types.CompletionItem]:
    open_spec = server.get_spec(params.text_document.uri)
    converter = server.create_converter(open_spec.document)
    return completion.get_completions(
        converter, open_spec.data_info, converter.to_span(params.position)
    )


@server.feature(types.TEXT_DOCUMENT_HOVER)
def _handle_hover(params: types.HoverParams) -> types.Hover | None:
    open_spec = server.get_spec(params.text_document.uri)
    terms = tuple(
        term for term in open_spec.data_info.terms if all(map(open_spec.is_current, term.spans))
    )
    point = server.create_converter(open_spec.document).to_span(params.position)
    text = get_hover_text(
        open_spec.document, open_spec.data_info.model_copy(update={"terms": terms}), point
    )
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text)) if text else None


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def _handle_definition(params: types.DefinitionParams) -> list[types.Location]:
    uri = params.text_document.uri
    document = server.get_spec(uri).document
    point = server.create_converter(document).to_span(params.position)
    for statement in document.parse_result.spec.statements:
        if statement.kind == "extends" and statement.span and statement.span.contains(point):
            start_range = types.Range(types.Position(0, 0), types.Position(0, 0))
            bases = document.spec.sources[1:2]
            return [types.Location(server.get_uri(base.file, uri), start_range) for base in bases]
    return _to_locations(
        [pair for pair in _find_references(params, [document]) if pair[1].definition_kind], uri
    )


@server.feature(types.TEXT_DOCUMENT_REFERENCES)
def _handle_references(params: types.ReferenceParams) -> list[types.Location]:
    occurrences = _find_references(params, _find_related_documents(params.text_document.uri))
    requested = [
        pair
        for pair in occurrences
        if params.context.include_declaration or not pair[1].definition_kind
    ]
    return _to_locations(requested, params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_PREPARE_RENAME)
def _handle_prepare_rename(params: types.PrepareRenameParams) -> types.PrepareRenamePlaceholder:
    document = server.get_spec(params.text_document.uri).document
    _find_renamable_occurrences(params, [document])
    occurrence = _find_occurrence(params)
    assert occurrence is not None
    return types.PrepareRenamePlaceholder(
        server.create_converter(document).to_range(occurrence.span), occurrence.name
    )


@server.feature(types.TEXT_DOCUMENT_RENAME)
def _handle_rename(params: types.RenameParams) -> types.WorkspaceEdit:
    uri, name = params.text_document.uri, params.new_name.strip()
    related_documents = _find_related_documents(uri)
    occurrences = _find_renamable_occurrences(params, related_documents)
    if not name or re.search(r"[`\"\r\n]", name):
        raise _create_request_error("A name cannot be empty, or hold quotes or line ends.")
    namespace = occurrences[0][1].namespace
    existing_names = {
        m.name
        for document in related_documents
        for m in document.occurrences
        if m.namespace == namespace
    }
    if name in existing_names or (
        namespace == "value" and name in server.get_spec(uri).data_info.columns
    ):
        raise _create_request_error(f"`{name}` already names something else.")
    changes: dict[str, list[types.TextEdit]] = {}
    for (_, occurrence), location in zip(occurrences, _to_locations(occurrences, uri), strict=True):
        edit = types.TextEdit(location.range, edits.quote_replacement(occurrence, name))
        changes.setdefault(location.uri, []).append(edit)
    return types.WorkspaceEdit(changes)


@server.feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def _handle_document_symbols(params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
    return structure.build_outline(
        server.create_converter(server.get_spec(params.text_document.uri).document)
    )


@server.feature(
    types.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, types.SemanticTokensLegend(structure.TOKEN_TYPES, [])
)
def _handle_semantic_tokens(params: types.SemanticTokensParams) -> types.SemanticTokens:
    converter = server.create_converter(server.get_spec(params.text_document.uri).document)
    return types.SemanticTokens(structure.encode_semantic_tokens(converter))


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def _handle_formatting(params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    document = server.get_spec(params.text_document.uri).document
    with suppress(SpecError):  # The syntax errors are already published.
        if (text := format_spec(document.text, document.file)) != document.text:
            return [types.TextEdit(server.create_converter(document).get_document_range(), text)]
    return []


@server.feature(
    types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix])
)
def _handle_code_action(params: types.CodeActionParams) -> list[types.CodeAction]:
    uri, requested_range = params.text_document.uri, params.range
    open_spec = server.get_spec(uri)
    converter = server.create_converter(open_spec.document)
    return [
        types.CodeAction(
            title,
            types.CodeActionKind.QuickFix,
            [server.to_lsp_diagnostic(uri, diagnostic)],
            edit=types.WorkspaceEdit({uri: [types.TextEdit(converter.to_range(span), text)]}),
        )
        for diagnostic in open_spec.diagnostics
        if diagnostic.span and requested_range.start.line < diagnostic.span.end_line
        if diagnostic.span.line <= requested_range.end.line + 1
        for title, span, text in edits.iter_quick_fixes(open_spec.document, diagnostic)
    ]


def _find_occurrence(params: _PositionParams) -> SymbolOccurrence | None:
    document = server.get_spec(params.text_document.uri).document
    return document.find_occurrence(server.create_converter(document).to_span(params.position))


def _find_references(params: _PositionParams, documents: list[Document]) -> _Occurrences:
    """Return the occurrences in `documents` of the symbol at `params`, deduplicated because
    several specs may inherit one.
    """
    target = _find_occurrence(params)
    occurrences = {
        (os.path.realpath(m.span.file or ""), m.span.line, m.span.column): (document, m)
        for document in documents
        for m in document.occurrences
        if target and (m.namespace, m.name) == (target.namespace, target.name)
    }
    return list(occurrences.values())


def _find_related_documents(uri: str) -> list[Document]:
    """Return the spec at `uri`, its bases, and the open or sibling specs that extend any of
    them.
    """
    document, texts = server.get_spec(uri).document, server.get_open_texts()
    if document.file is None:
        return [document]
    roots = {os.path.realpath(document.file), *document.bases}
    sibling_paths = (
        str(p) for root in roots for p in Path(root).parent.glob("*.choice") if p.is_file()
    )
    related = [document]
    for file in sorted({*texts, *sibling_paths} - {os.path.realpath(document.file)}):
        with suppress(SpecError):
            text = texts[file] if file in texts else read_text(Path(file))
            if file in roots or "extends" in text:
                other = Document(file, text, server.parser, texts)
                related += [other] if file in roots or other.bases & roots else []
    return related


def _find_renamable_occurrences(params: _PositionParams, documents: list[Document]) -> _Occurrences:
    references = _find_references(params, documents)
    if not references:
        raise _create_request_error("There is nothing to rename here.")
    if any(document.parse_result.errors for document in documents):
        raise _create_request_error(
            "Mend the syntax errors first: a name in those lines would be missed."
        )
    occurrences = [occurrence for _, occurrence in references]
    if reason := edits.get_rename_error(documents[0].spec, occurrences, occurrences[0].name):
        raise _create_request_error(reason)
    return references


def _to_locations(occurrences: _Occurrences, uri: str) -> list[types.Location]:
    return [
        types.Location(
            server.get_uri(m.span.file, uri), server.create_converter(document).to_range(m.span)
        )
        for document, m in occurrences
    ]


def _create_request_error(message: str) -> JsonRpcException:
    return JsonRpcException(message, types.LSPErrorCodes.RequestFailed)
