const fs = require("node:fs");
const path = require("node:path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

function program() {
  const configured = vscode.workspace.getConfiguration("choicec").get("path");
  const inside = process.platform === "win32" ? "Scripts/choicec.exe" : "bin/choicec";
  const folders = vscode.workspace.workspaceFolders ?? [];
  const local = folders.map((folder) => path.join(folder.uri.fsPath, ".venv", inside));
  return configured || local.find((file) => fs.existsSync(file)) || "choicec";
}

async function deactivate() {
  if (client?.isRunning()) await client.stop();
}

async function restart() {
  await deactivate();
  // A workspace can name the program to run, so it must be trusted first.
  if (!vscode.workspace.isTrusted) return;
  const command = program();
  client = new LanguageClient(
    "choicec",
    { command, args: ["lsp"] },
    { documentSelector: [{ language: "choice" }] },
  );
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(`Cannot run ${command}. Install choicec, or set choicec.path.`);
  }
}

function activate(context) {
  context.subscriptions.push(
    vscode.commands.registerCommand("choicec.restart", restart),
    vscode.workspace.onDidGrantWorkspaceTrust(restart),
    vscode.workspace.onDidChangeConfiguration((e) => e.affectsConfiguration("choicec") && restart()),
  );
  return restart();
}

module.exports = { activate, deactivate };
