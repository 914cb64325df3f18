#!/usr/bin/env python3
"""The 8-node study as a researcher would vectorise it by hand: the baseline for `simulate`.

    numpy_script.py TRIALS ROUNDS

Prints trial-rounds per second of the script, and of drawing its random numbers alone,
which is the limit for one core.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import json
import sys
import time

import numpy as np

LINKS = np.array([[1, 2], [1, 3], [2, 3], [2, 4], [3, 5], [3, 7], [4, 5], [4, 6], [5, 6], [5, 7], [6, 8], [7, 8]]) - 1
NOISE = np.array([0.01, 0.02, 0.005, 0.03, 0.015, 0.008, 0.025, 0.012])
N, M, MU, STEP, DROP = 8, 5, 0.01, 1 / 64, 0.3
TRUTH = np.ones(M) / np.sqrt(M)
LAG = abs(np.arange(M)[:, None] - np.arange(M))
COVARIANCE = np.array([2.4152834546 * ((-1) ** k * 0.4440819676) ** LAG for k in range(N)])
SENDER, RECEIVER = np.concatenate([LINKS, LINKS[:, ::-1]]).T
SIZE = np.bincount(SENDER) + 1
GATHER = np.zeros((N, len(SENDER)))
GATHER[RECEIVER, np.arange(len(SENDER))] = 1 / np.maximum(SIZE[SENDER], SIZE[RECEIVER])


def study(trials, rounds):
    rng, colour = np.random.default_rng(0), np.linalg.cholesky(COVARIANCE).swapaxes(1, 2)
    w, msd = np.zeros((trials, N, M)), np.zeros(rounds)
    for t in range(rounds):
        up = np.tile(rng.random((trials, len(LINKS))) >= DROP, 2)[..., None]
        heard = np.floor(w[:, SENDER] / STEP + rng.random((trials, len(SENDER), M))) * STEP
        phi = w + GATHER @ (up * (heard - w[:, RECEIVER]))
        u = (rng.standard_normal((N, trials, M)) @ colour).swapaxes(0, 1)
        error = np.einsum("knm,knm->kn", u, TRUTH - phi) + np.sqrt(NOISE) * rng.standard_normal((trials, N))
        w = phi + MU * error[..., None] * u
        msd[t] = ((w - TRUTH) ** 2).sum() / (trials * N)
    return msd


def draws(trials, rounds):
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        rng.random((trials, len(SENDER) * M + len(LINKS)))
        rng.standard_normal((trials, N * (M + 1)))


if __name__ == "__main__":
    trials, rounds = map(int, sys.argv[1:3])
    start = time.perf_counter()
    msd = study(trials, rounds)
    middle = time.perf_counter()
    draws(trials, rounds)
    end = time.perf_counter()
    print(
        json.dumps(
            {
                "seconds": round(middle - start, 3),
                "trial_rounds_per_s": round(trials * rounds / (middle - start)),
                "limit_trial_rounds_per_s": round(trials * rounds / (end - middle)),
                "msd_db": round(10 * np.log10(msd[-rounds // 4 :].mean()), 2),
            }
        )
    )
