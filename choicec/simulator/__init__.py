"""The what-if simulator: a web page that turns cell edits into scenarios of a fit."""
