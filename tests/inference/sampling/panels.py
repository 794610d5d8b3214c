"""A small unbalanced choice panel with weights and varying choice sets."""

import numpy as np
import pandas as pd

HEADER = "choice chosen of option per person, task\ncluster none\n"
UTILITY = "utility ~ price + time + comfort + promo | 0\n"


def simulate_panel(individual_count=60, seed=0):
    rng = np.random.default_rng(seed)
    case_counts = np.append(30, rng.integers(4, 10, individual_count - 1))
    person = np.repeat(np.arange(individual_count), case_counts)
    case = np.repeat(np.arange(len(person)), 3)
    frame = pd.DataFrame(
        rng.normal(size=(len(case), 4)), columns=["price", "time", "comfort", "promo"]
    )
    coefficients = rng.normal([-0.3, -0.8, 0.5, 0.4], [0.4, 0.7, 0.1, 0], (individual_count, 4))
    coefficients[:, 0] = -np.exp(coefficients[:, 0])
    frame["utility"] = (frame * coefficients[person[case]]).sum(axis=1) + rng.gumbel(size=len(case))
    frame = frame.assign(person=person[case], task=case, option=np.tile(list("abc"), len(person)))
    frame = frame[(frame["option"] != "c") | (frame["task"] % 5 > 0)]
    best = frame.groupby("task")["utility"].transform("max")
    frame = frame.assign(chosen=(frame["utility"] == best) * 1, w=1 + frame["task"] % 2)
    by_task = frame.groupby("task")["utility"]
    frame = frame.assign(rank=by_task.rank(ascending=False), worst=(by_task.rank() == 1) * 1)
    return frame.drop(columns="utility")
