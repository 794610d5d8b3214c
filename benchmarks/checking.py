"""How long `check` and the language server take. Run `python -m benchmarks.checking`."""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pytest_lsp
from lsprotocol import types

CHOICEC = [sys.executable, "-m", "choicec"]
SPECS = Path(__file__).parents[1] / "specs"


def build_small_spec(number: int) -> str:
    """Like the shipped heating spec. No line repeats between specs, so no cache can help."""
    return f"""# Model {number}
data "heating{number}.csv"
choice depvar{number} among gc, gr, ec, er, hp
let rich{number} = income > {number}
utility ~ ic + oc | rich{number} + rooms
nests {{ central{number} {{ gc, ec }}, room {{ hp, plain {{ gr, er }} }} }}
prior ic ~ Normal(0, {number + 1})
"""


def build_long_spec() -> str:
    """200 lines, with no comments or blank ones."""
    terms = [f"x{n}" for n in range(60)]
    lines = ["sales units of sku per store, week", "nests by segment > brand"]
    lines += [f"let {x} = log(price) * (week > {n})" for n, x in enumerate(terms)]
    lines += ["utility ~ log(price)", *(f"  + {x}" for x in terms)]
    lines += [f"prior {x} ~ Normal(0, 1)" for x in terms]
    lines += [f"pool {x} by brand: partial" for x in terms[: 200 - len(lines)]]
    return "\n".join(lines) + "\n"


def time_check(path: Path, repeats: int) -> float:
    """The median of whole processes, after one that fills the parser's cache."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        command = [*CHOICEC, "check", "--no-data", "--strict", str(path)]
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return median(times[1:])


async def time_keystrokes(path: Path, repeats: int) -> list[float]:
    """From each change sent to its diagnostics received, as a line is typed near the top."""
    client = pytest_lsp.make_test_lsp_client()
    await client.start_io(*CHOICEC, "lsp")
    await client.initialize_session(types.InitializeParams(types.ClientCapabilities()))
    uri, (first, rest) = path.as_uri(), build_long_spec().split("\n", 1)
    item = types.TextDocumentItem(uri, "choice", 0, build_long_spec())
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    assert not client.diagnostics[uri], "the spec must be sound, or some checks would not run"
    typed, times = "".join(f"\nkeep week > {n} and price < 9" for n in range(repeats)), []
    for count in range(1, len(typed) + 1):
        change = types.TextDocumentContentChangeWholeDocument(f"{first}{typed[:count]}\n{rest}")
        version = types.VersionedTextDocumentIdentifier(count, uri)
        start = time.perf_counter()
        client.text_document_did_change(types.DidChangeTextDocumentParams(version, [change]))
        await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        times.append(time.perf_counter() - start)
    await client.shutdown_session()
    await client.stop()
    return sorted(times)


def main(specs: int = 1000, repeats: int = 5) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for number in range(specs):
            Path(directory, f"{number}.choice").write_text(
                build_small_spec(number), encoding="utf-8"
            )
        one = time_check(SPECS / "heating_two_level.choice", repeats)
        many = time_check(Path(directory), repeats)
        keys = asyncio.run(time_keystrokes(Path(directory, "long.choice"), repeats))
    typical, slow = 1000 * median(keys), 1000 * keys[int(0.95 * len(keys))]
    print("| Task | Median | Target |\n|---|---|---|")
    print(f"| `check --no-data`, one spec, whole process | {one:.2f} s | 0.5 s |")
    print(f"| `check --no-data`, {specs:,} specs in one call | {many:.2f} s | 5 s for 1,000 |")
    print(
        f"| Keystroke to diagnostics, 200-line spec, {len(keys)} keys "
        f"| {typical:.0f} ms (95th percentile {slow:.0f} ms) | 50 ms |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--specs", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=5)
    main(**vars(parser.parse_args()))
