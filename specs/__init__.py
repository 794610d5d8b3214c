"""The example specs and their data, installed as `choicec.examples`."""
