#!/usr/bin/env python3
"""One trial of the 8-node study on DISROPT, one MPI rank per node over TCP loopback.

    disropt_peer.py ROUNDS

Needs Open MPI (Debian: openmpi-bin) and `pip install disropt mpi4py` in a venv of its own.
Prints rounds per second, start-up excluded. It reports nothing while it runs.
"""

import json
import os
import subprocess
import sys
import time

if "OMPI_COMM_WORLD_RANK" not in os.environ:
    root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    sys.exit(
        subprocess.call(
            [
                "mpirun",
                "-np",
                "8",
                "--oversubscribe",
                "--timeout",
                "300",
                *root,
                "--mca",
                "pml",
                "ob1",
                "--mca",
                "btl",
                "self,tcp",
                "--mca",
                "btl_tcp_if_include",
                "lo",
                "--mca",
                "oob_tcp_if_include",
                "lo",
                sys.executable,
                *sys.argv,
            ]
        )
    )

import numpy as np
import numpy_script as study
from disropt.agents import Agent
from mpi4py import MPI

rounds, k = int(sys.argv[1]), MPI.COMM_WORLD.rank
incoming = np.flatnonzero(k == study.RECEIVER)
neighbours, weights = study.SENDER[incoming].tolist(), study.GATHER[k, incoming].tolist()
agent = Agent(in_neighbors=list(neighbours), out_neighbors=list(neighbours))
agent.neighbors_exchange(0)
MPI.COMM_WORLD.Barrier()

start, rng = time.perf_counter(), np.random.default_rng(k)
u = rng.standard_normal((rounds, study.M)) @ np.linalg.cholesky(study.COVARIANCE[k]).T
d = u @ study.TRUTH + np.sqrt(study.NOISE[k]) * rng.standard_normal(rounds)
dither = rng.random((rounds, len(neighbours), study.M))
up = np.random.default_rng(99).random((rounds, len(study.LINKS)))[:, incoming % len(study.LINKS)] >= study.DROP
w, history = np.zeros(study.M), np.zeros((rounds, study.M))
for t in range(rounds):
    codes = np.floor(w / study.STEP + dither[t]).astype(np.int8)
    heard = agent.neighbors_exchange({n: c.tobytes() for n, c in zip(neighbours, codes)}, dict_neigh=True)
    phi = w.copy()
    for n, weight, arrived in zip(neighbours, weights, up[t]):
        if arrived:
            phi += weight * (np.frombuffer(heard[n], np.int8) * study.STEP - w)
    history[t] = w = phi + study.MU * (d[t] - u[t] @ phi) * u[t]
MPI.COMM_WORLD.Barrier()
seconds = time.perf_counter() - start

msd = MPI.COMM_WORLD.gather(((history[-rounds // 4 :] - study.TRUTH) ** 2).sum(1).mean())
if k == 0:
    print(json.dumps({"rounds_per_s": round(rounds / seconds), "msd_db": round(10 * np.log10(np.mean(msd)), 2)}))
