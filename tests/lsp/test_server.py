"""The language server over stdio, with VS Code's client capabilities."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest
import pytest_lsp
from lsprotocol import types
from pygls.exceptions import JsonRpcException

pytestmark = pytest.mark.asyncio(loop_scope="module")

ROOT = Path(__file__).parents[2]
HEATING = f"""data "{(ROOT / "specs/data/heating.csv").as_posix()}"
choice depvar among gc, gr, ec, er, hp
let rich = income > 4
utility ~ ic + oc | rich
nests {{ central {{ gc, ec }}, room {{ gr, er, hp }} }}
prior ic ~ Normal(0, 0.01)
fix lambda[room] = 0.5
"""


@pytest_lsp.fixture(
    config=pytest_lsp.ClientServerConfig([sys.executable, "-m", "choicec", "lsp"]), scope="module"
)
async def client(lsp_client: pytest_lsp.LanguageClient):
    lsp_client.feature(types.CLIENT_REGISTER_CAPABILITY)(lambda params: None)
    capabilities = pytest_lsp.client_capabilities("visual-studio-code")
    result = await lsp_client.initialize_session(types.InitializeParams(capabilities))
    lsp_client.legend = result.capabilities.semantic_tokens_provider.legend.token_types
    yield
    await lsp_client.shutdown_session()


def count_utf16_units(text):
    return len(text.encode("utf-16-le")) // 2


class Buffer:
    """A spec that is open in the editor."""

    def __init__(self, client, path, text):
        self.client, self.uri, self.text, self.version = client, path.as_uri(), text, 1
        self.id = types.TextDocumentIdentifier(self.uri)
        item = types.TextDocumentItem(self.uri, "choice", 1, text)
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def set_text(self, text):
        self.text, self.version = text, self.version + 1
        versioned = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(versioned, [change]))

    def find_position(self, marked):
        """The position of the `@` in a quotation from the text."""
        before = self.text[: self.text.index(marked.replace("@", "")) + marked.index("@")]
        return types.Position(before.count("\n"), count_utf16_units(before.split("\n")[-1]))

    def get_offset(self, position):
        lines = self.text.split("\n")
        start = lines[position.line].encode("utf-16-le")[: 2 * position.character]
        return sum(len(line) + 1 for line in lines[: position.line]) + len(
            start.decode("utf-16-le")
        )

    def get_range_text(self, text_range):
        return self.text[self.get_offset(text_range.start) : self.get_offset(text_range.end)]

    def apply_edits(self, edits):
        text = self.text
        for edit in sorted(edits, key=lambda edit: -self.get_offset(edit.range.start)):
            start, end = self.get_offset(edit.range.start), self.get_offset(edit.range.end)
            text = text[:start] + edit.new_text + text[end:]
        return text

    async def get_symbols(self):
        return await self.client.text_document_document_symbol_async(
            types.DocumentSymbolParams(self.id)
        )

    async def get_diagnostics(self):
        await self.get_symbols()  # Requests are answered in order, so the diagnostics have come.
        return self.client.diagnostics[self.uri]

    async def get_diagnostic_summaries(self):
        return [
            (diagnostic.code, self.get_range_text(diagnostic.range))
            for diagnostic in await self.get_diagnostics()
        ]

    async def hover(self, marked):
        params = types.HoverParams(self.id, self.find_position(marked))
        answer = await self.client.text_document_hover_async(params)
        return answer.contents.value if answer else ""

    async def get_completions(self, marked):
        params = types.CompletionParams(self.id, self.find_position(marked))
        return [item.label for item in await self.client.text_document_completion_async(params)]

    async def rename(self, marked, name):
        params = types.RenameParams(self.id, self.find_position(marked), name)
        return (await self.client.text_document_rename_async(params)).changes


async def wait_until(poll):
    async with asyncio.timeout(120):
        while not (result := await poll()):
            await asyncio.sleep(0.1)
    return result


@pytest.fixture
def opened(client, tmp_path):
    return lambda text, name="a.choice": Buffer(client, tmp_path / name, text)


async def test_diagnostics_update_on_edit_of_incomplete_spec(opened):
    spec = opened("y ~ lgo(x)\nprior x ~ Normal(0,\nkeep x = 1\n")
    assert await spec.get_diagnostic_summaries() == [
        ("unknown-function", "lgo(x)"),
        ("syntax", "("),
        ("syntax", "="),
    ]
    spec.set_text("y ~ log(x)\n")
    assert await spec.get_diagnostic_summaries() == []


async def test_positions_handle_surrogate_pairs_and_line_separators(opened):
    spec = opened(
        '\ufeffkeep "🧀" == lgo(価)\r\n# a\u2028b\x0c\r\nlet é = "🧀🧀" == ln(x)\r\ny ~ é\r\n'
    )
    assert await spec.get_diagnostic_summaries() == [
        ("unknown-function", "lgo(価)"),
        ("unknown-function", "ln(x)"),
    ]
    assert "let é" in await spec.hover("y ~ @é")


async def test_unsaved_base_edit_updates_extending_spec(opened, tmp_path):
    (tmp_path / "base.choice").write_text("y ~ x\n")
    child = opened('extends "base.choice"\nprior x ~ Normal(0, 1)\n')
    assert await child.get_diagnostic_summaries() == []
    base = opened("y ~ z\n", "base.choice")
    assert await child.get_diagnostic_summaries() == [("unknown-parameter", "x")]
    base.set_text("y ~ x + ln(z)\n")
    assert await child.get_diagnostic_summaries() == [("unknown-function", 'extends "base.choice"')]
    assert (await child.get_diagnostics())[0].related_information[0].location.uri == base.uri


async def test_data_provide_diagnostics_hovers_and_completions(opened):
    spec = opened(HEATING.replace("ic + oc", "ic + occ"))
    assert await wait_until(spec.get_diagnostic_summaries) == [("unknown-column", "occ")]
    spec.set_text(HEATING)
    assert "= 0.5 (fixed)" in await wait_until(lambda: spec.hover("fix lam@bda"))
    assert "ic ~ Normal(0, 0.01)" in await spec.hover("prior i@c")
    assert await spec.get_diagnostic_summaries() == []
    term = await spec.hover("utility ~ @ic")
    assert all(part in term for part in ("adds this to utility", "Normal(0, 0.01)", "ic_gc: num"))
    assert "numbers from 2 to 7" in await spec.hover("= inc@ome")
    assert "let rich = income > 4" in await spec.hover("| @rich")
    assert "Normal(mu = 0, sigma = 1)" in await spec.hover("Nor@mal")
    assert "close substitutes" in await spec.hover("ne@sts")
    for ending, expected, unexpected in [
        ("po", "pool", "Normal"),
        ("let z = log(ro", "rooms", "pool"),
        ("let z = 1 +\n  ", "oc", "pool"),
        ("keep ", "missing", "Normal"),
        ("prior oc ~ -", "Gamma", "rooms"),
        ("prior ", "oc", "rooms"),
        ("tie lambda(", "central", "rooms"),
        ("pool oc by region: ", "partial", "region"),
        ("scenario s {\n  ic *= 2 for gc, ", "room", "rooms"),
        ("scenario s {\n  ", "remove", "pool"),
        ("sample { seed: 1, ", "draws", "rooms"),
        ("allow few-l", "few-levels", "syntax"),
    ]:
        spec.set_text(HEATING + ending)
        completions = await spec.get_completions(HEATING + ending + "@")
        assert expected in completions and unexpected not in completions, ending


async def test_diagnostics_precede_data_load_and_labels_complete_afterwards(opened, tmp_path):
    rows = (f'{week},"{name}",{week % 7}' for week in range(500) for name in ("Citrus Hill", "b"))
    (tmp_path / "d.csv").write_text("\n".join(["week,sku,units", *rows]))
    spec = opened('data "d.csv"\nsales units of sku per week\nutility ~ ln(price)\nreference b')
    assert await spec.get_diagnostic_summaries() == [("unknown-function", "ln(price)")]
    assert await spec.get_completions("reference @") == []
    assert await wait_until(lambda: spec.get_completions("reference @")) == ["b", '"Citrus Hill"']


async def test_definition_references_and_rename_cross_files(opened, client, tmp_path):
    base_text = "let p = log(price)\nparam k[p] ~ Normal(0, 1)\ny ~ p + offset(k)  # p\n"
    (tmp_path / "base.choice").write_text(base_text)
    (tmp_path / "closed.choice").write_text('extends "base.choice"\nkeep p > 0')
    (tmp_path / "stranger.choice").write_text("let p = 1\ny ~ p")
    child = opened('extends "base.choice"\nprior p ~ Normal(-1, 1)\n')
    (definition,) = await client.text_document_definition_async(
        types.DefinitionParams(child.id, child.find_position("prior @p"))
    )
    assert definition.uri.endswith("base.choice") and definition.range.start == types.Position(0, 4)
    uses = await client.text_document_references_async(
        types.ReferenceParams(
            types.ReferenceContext(False), child.id, child.find_position("prior @p")
        )
    )
    assert len(uses) == 4
    changes = await child.rename("prior @p", "log price")
    assert {Path(uri).stem for uri in changes} == {"a", "base", "closed"}
    base = opened(base_text, "base.choice")
    assert base.apply_edits(changes[base.uri]) == re.sub(r"(?<!# )\bp\b", "`log price`", base_text)


async def test_rename_updates_nest_and_rejects_invalid_targets(opened):
    text = HEATING.split("\n", 1)[1] + "room ~ room\n"
    spec = opened(text)
    renamed = spec.apply_edits((await spec.rename("@room {", "own room"))[spec.uri])
    assert renamed == text.replace("room", '"own room"', 2).replace("room ~", "`own room` ~")
    for marked, name in [("@income", "x"), ("among @gc", "x"), ("let @rich", "income")]:
        with pytest.raises(JsonRpcException, match=r"comes from the data|already names"):
            await spec.rename(marked, name)


async def test_rename_of_a_scenario_leaves_a_column_of_that_name(opened):
    text = "y ~ up\nscenario NAME { up *= 2 }\nask gain = change(units, NAME, where = up > 1)"
    spec = opened(text.replace("NAME", "up"))
    changes = await spec.rename("units, @up", "rise")
    assert spec.apply_edits(changes[spec.uri]) == text.replace("NAME", "rise")


async def test_outline_and_formatting(opened, client):
    spec = opened("let z=1\nnests{n{a,b},c}\npool z by g:none #🧀")
    symbols = await spec.get_symbols()
    assert [symbol.name for symbol in symbols] == ["z", "nests", "pool z by g:none"]
    assert [child.name for child in symbols[1].children[0].children] == ["a", "b"]
    params = types.DocumentFormattingParams(spec.id, types.FormattingOptions(2, True))
    formatted = spec.apply_edits(await client.text_document_formatting_async(params))
    assert formatted == "let z = 1\nnests { n { a, b }, c }\npool z by g: none  #🧀\n"
    spec.set_text("let z=(")
    assert not await client.text_document_formatting_async(params)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y ~ lgo(x)", "y ~ log(x)"),
        ("y ~ x\npior x ~ Normal(0, 1)", "y ~ x\nprior x ~ Normal(0, 1)"),
        ("y ~ x\nprior x ~ Normal(0, sd = 1)", "y ~ x\nprior x ~ Normal(0, sigma = 1)"),
        ("y ~ x\nsample { chians: 2 }", "y ~ x\nsample { chains: 2 }"),
        ("y ~ x\npool x by g: parital", "y ~ x\npool x by g: partial"),
        ("y ~ x / 100", "y ~ I(x / 100)"),
        ("y ~ x\nkeep x = 1", "y ~ x\nkeep x == 1"),
        ("let z = 1\ny ~ x", "y ~ x"),
        ("let z = 1\ny ~ x", "let z = 1\ny ~ x\nallow unused-definition\n"),
        (
            'choice c among "big bus", b\nutility ~ x\nreference bigbus',
            'choice c among "big bus", b\nutility ~ x\nreference "big bus"',
        ),
    ],
)
async def test_quick_fixes(opened, client, before, after):
    spec = opened(before)
    (problem,) = await spec.get_diagnostics()
    params = types.CodeActionParams(spec.id, problem.range, types.CodeActionContext([problem]))
    actions = await client.text_document_code_action_async(params)
    assert after in [spec.apply_edits(action.edit.changes[spec.uri]) for action in actions]


async def test_semantic_tokens_distinguish_keywords_from_columns(opened, client):
    spec = opened('let é = "🧀" == sales # c\nsales ~ log(é)\nprior é ~ Normal(')
    answer = await client.text_document_semantic_tokens_full_async(
        types.SemanticTokensParams(spec.id)
    )
    tokens, line, start = [], 0, 0
    for line_delta, start_delta, length, kind, _ in zip(*[iter(answer.data)] * 5, strict=True):
        line, start = line + line_delta, start_delta + start * (line_delta == 0)
        token_range = types.Range(types.Position(line, start), types.Position(line, start + length))
        tokens.append(f"{spec.get_range_text(token_range)}:{client.legend[kind]}")
    assert " ".join(token for token in tokens if "operator" not in token) == (
        'let:keyword é:variable "🧀":string sales:property # c:comment '
        "sales:property log:function é:variable prior:keyword Normal:class"
    )


async def test_requests_succeed_on_spec_prefixes(opened, client):
    text = (ROOT / "tests/dsl/every_statement.choice").read_text(encoding="utf-8")
    text = text.split("\n", 5)[5]
    spec = opened("")
    for end in range(1, len(text), 41):
        spec.set_text(text[:end])
        assert isinstance(await spec.get_completions(text[:end] + "@"), list)
        await spec.hover(text[: end // 2] + "@")
        await client.text_document_semantic_tokens_full_async(types.SemanticTokensParams(spec.id))
    assert [message for message in client.messages if message.type == types.MessageType.Error] == []


async def test_neither_the_server_nor_its_worker_imports_pymc():
    code = (
        "import sys, choicec.lsp.server\n"
        "assert not {'numpy', 'pandas'} & set(sys.modules)\n"
        "import choicec.lsp.worker\n"
        "assert 'pymc' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
