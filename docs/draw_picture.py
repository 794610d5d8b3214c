"""Draws the README's picture. From the repository's root: `uv run python docs/draw_picture.py`."""

from pathlib import Path

import choicec

SYSTEMS = {
    "gc": "gas central",
    "gr": "gas room",
    "ec": "electric central",
    "er": "electric room",
    "hp": "heat pump",
}

fit = choicec.compile("specs/heating_two_level.choice").fit(seed=1)
figure = fit.plot.scenario("ic *= 1.5 for ec, er")
(axes,) = figure.axes
labels = [label.get_text() for label in axes.get_yticklabels()]
axes.set_yticks(axes.get_yticks(), [f"{SYSTEMS[label]} ({label})" for label in labels])
title = "Electric heating 50% dearer to install: relative change in share, with 94% intervals"
axes.set_title(title, loc="left", fontsize=9)
Path(__file__).with_name("heating.png").write_bytes(figure.png())
