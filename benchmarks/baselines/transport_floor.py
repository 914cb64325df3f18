#!/usr/bin/env python3
"""Transport floor and reference speeds for synchronous diffusion over ZeroMQ.

    transport_floor.py NODES ROUNDS MODE [--trials K] [--dim M] [--curve] [--only WORK]

MODE is the message pattern, one OS process per node on tcp://127.0.0.1:
  hub        one message per link, forwarded by the coordinator
  multipart  one multipart message per node per round each way, a frame per link
  bundle     one single-frame msgpack message per node per round each way
  p2p        neighbour to neighbour; the coordinator only issues the drop schedule

Prints one JSON object with up to three measurements:
  floor  MODE with constant payloads of the same size and no maths
  lms    MODE running 8-bit dithered CTA LMS, vectorised over links and K trials
  naive  the obvious hub: a message and an int list per link, a barrier and a
         telemetry message every round, always one trial
Start-up and WARMUP rounds are not timed. `digest` hashes the final estimates and
must be the same in every MODE. POSIX only: forks before any Context exists.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import hashlib
import json
import multiprocessing
import time
from collections import defaultdict

import numpy as np
import numpy.random  # lazy in numpy 2; load it before forking
import zmq
from msgpack import packb, unpackb

MODES = ("hub", "multipart", "bundle", "p2p")
WORKS = ("floor", "lms", "naive")
MU, STEP, NOISE, P_DROP = 0.02, 1 / 64, 0.1, 0.1
WARMUP, TELEMETRY_EVERY, TIMEOUT_MS = 5, 50, 60_000


def neighbours(n):
    """Circulant graph: 12 edges for 8 nodes, degree 4 for more."""
    far = n // 2 if n <= 8 else round(n**0.5)
    return [sorted({(i + d) % n for d in (1, -1, far, -far)} - {i}) for i in range(n)]


def address(i):
    return b"n" + i.to_bytes(2, "big")  # a routing id must not start with a zero byte


def make_socket(ctx, kind, args):
    sock = ctx.socket(kind)
    sock.rcvtimeo = sock.sndtimeo = TIMEOUT_MS
    sock.linger = 2000
    if kind == zmq.ROUTER:
        sock.router_mandatory, sock.backlog = 1, 2048
    if args.curve:  # one shared key pair: measures the cost, authenticates nobody
        sock.curve_publickey, sock.curve_secretkey = args.keys
        if kind == zmq.ROUTER:
            sock.curve_server = True
        else:
            sock.curve_serverkey = args.keys[0]
    return sock


def listen(ctx, args):
    sock = make_socket(ctx, zmq.ROUTER, args)
    sock.bind("tcp://127.0.0.1:*")
    return sock


def dial(ctx, args, i, endpoint):
    sock = make_socket(ctx, zmq.DEALER, args)
    sock.routing_id = address(i)
    sock.connect(endpoint)
    return sock


def route(router, i, body):
    router.send(address(i), 2)  # 2 is SNDMORE; cheaper than send_multipart
    router.send(body)


class NoMaths:
    def __init__(self, i, degree, args):
        self.w = np.zeros((args.trials, args.dim))
        self.payloads = [bytes(self.w.size)] * degree

    def encode(self):
        return self.payloads

    def update(self, payloads, masks):
        pass


class Lms:
    """K trials of one node. Random numbers are drawn several rounds at a time."""

    def __init__(self, i, degree, args):
        self.w = np.zeros((args.trials, args.dim))
        self.shape = (degree, *self.w.shape)
        self.blank = bytes(self.w.size)
        self.draws = self._draws(np.random.default_rng([1, i]), max(1, 64 // args.trials))

    def _draws(self, rng, block):
        while True:
            u = rng.standard_normal((block, *self.w.shape))
            d = u.sum(2) / u.shape[2] ** 0.5 + NOISE * rng.standard_normal(u.shape[:2])
            yield from zip(u, d, 128 + rng.random((block, *self.shape)))

    def encode(self):
        self.u, self.d, dither = next(self.draws)
        codes = np.minimum(np.maximum(self.w / STEP + dither, 0), 255).astype(np.uint8)
        return [row.tobytes() for row in codes]

    def update(self, payloads, masks):
        codes = np.frombuffer(b"".join([p or self.blank for p in payloads]), np.uint8)
        kept = np.frombuffer(b"".join(masks), np.uint8).reshape(*self.shape[:2], 1)
        gap = codes.reshape(self.shape) * STEP - (self.w + 128 * STEP)
        phi = self.w + (gap * kept).sum(0) / (self.shape[0] + 1)
        self.w = phi + (MU * (self.d - (self.u * phi).sum(1)))[:, None] * self.u


# Node side. Each exchange takes a payload per neighbour and returns (payloads, masks);
# a mask has one byte per trial, 1 for delivered. Hubs strip a payload no trial keeps.


def hub_exchange(sock, nbrs):
    early = defaultdict(dict)

    def exchange(t, payloads):
        for j, payload in zip(nbrs, payloads):
            sock.send(packb((t, j, payload)))
        while len(early[t]) < len(nbrs):
            when, j, payload, mask = unpackb(sock.recv())
            early[when][j] = payload, mask
        got = early.pop(t)
        return zip(*[got[j] for j in nbrs])

    return exchange


def multipart_exchange(sock):
    def exchange(t, payloads):
        sock.send_multipart([packb(t), *map(packb, payloads)])
        head, *frames = sock.recv_multipart()
        return [unpackb(f) for f in frames], unpackb(head)

    return exchange


def bundle_exchange(sock):
    def exchange(t, payloads):
        sock.send(packb((t, payloads)))
        return unpackb(sock.recv())

    return exchange


def p2p_exchange(inbox, outs, nbrs, schedule):
    early, senders = defaultdict(dict), [address(j) for j in nbrs]

    def exchange(t, payloads):
        for out, payload in zip(outs, payloads):
            out.send(packb((t, payload)))
        while len(early[t]) < len(nbrs):
            sender = inbox.recv()
            when, payload = unpackb(inbox.recv())
            early[when][sender] = payload
        got = early.pop(t)
        return [got[s] for s in senders], schedule[t]

    return exchange


def fast_node(ctx, sock, report, i, nbrs, args):
    if args.mode == "p2p":
        inbox = listen(ctx, args)
        sock.send(inbox.last_endpoint)
        endpoints, schedule = unpackb(sock.recv())
        outs = [dial(ctx, args, i, e.decode()) for e in endpoints]
        exchange = p2p_exchange(inbox, outs, nbrs, schedule)
    elif args.mode == "hub":
        exchange = hub_exchange(sock, nbrs)
    else:
        exchange = (bundle_exchange if args.mode == "bundle" else multipart_exchange)(sock)
    model = (Lms if args.work == "lms" else NoMaths)(i, len(nbrs), args)
    history = []
    while True:
        t = yield model.w
        model.update(*exchange(t, model.encode()))
        if args.work == "lms":
            error = model.w.ravel() - args.dim**-0.5
            history.append(float(error @ error) / args.trials)
            if len(history) == TELEMETRY_EVERY:
                report.send(packb(history))
                history = []


def naive_node(ctx, sock, report, i, nbrs, args):
    rng = np.random.default_rng([1, i])
    w, truth = np.zeros(args.dim), np.full(args.dim, args.dim**-0.5)
    while True:
        t = yield w
        for j in nbrs:
            codes = np.clip(np.round(w / STEP + rng.uniform(-0.5, 0.5, args.dim)), -128, 127)
            sock.send(packb({"type": "data", "round": t, "src": i, "dst": j, "values": codes.astype(int).tolist()}))
        sock.send(packb({"type": "sent"}))
        heard = [w]
        while (msg := unpackb(sock.recv()))["type"] == "data":
            heard.append(np.array(msg["values"]) * STEP)
        phi, u = np.mean(heard, axis=0), rng.standard_normal(args.dim)
        w = phi + MU * (u @ truth + NOISE * rng.standard_normal() - u @ phi) * u
        sock.send(packb({"type": "estimate", "w": w.tolist()}))
        sock.recv()


def node_main(i, nbrs, args, pipe):
    ctx = zmq.Context()
    sock, report = (dial(ctx, args, i, e) for e in pipe.recv())
    sock.send(b"hello")
    sock.recv()
    node = (naive_node if args.work == "naive" else fast_node)(ctx, sock, report, i, nbrs, args)
    next(node)
    for t in range(WARMUP):
        node.send(t)
    report.send(packb({}))
    report.recv()
    cpu = time.process_time()
    for t in range(WARMUP, WARMUP + args.rounds):
        w = node.send(t)
    report.send(packb({"i": i, "cpu": time.process_time() - cpu, "w": w.tobytes()}))
    report.recv()  # stay until everyone has finished
    ctx.destroy(linger=0)


# Coordinator side. Each relay serves `rounds` rounds; keep[t][dst][slot] is a mask.


def hub_relay(router, graph, keep, rounds):
    for _ in range(rounds * sum(map(len, graph))):
        src = int.from_bytes(router.recv()[1:], "big")
        t, dst, payload = unpackb(router.recv())
        mask = keep[t][dst][graph[dst].index(src)]
        route(router, dst, packb((t, src, payload if any(mask) else None, mask)))


def bundle_relay(router, graph, keep, rounds, multipart=False):
    early = defaultdict(dict)
    for _ in range(rounds * len(graph)):
        if multipart:
            sender, head, *payloads = router.recv_multipart()
            t = unpackb(head)
        else:
            sender = router.recv()
            t, payloads = unpackb(router.recv())
        src = int.from_bytes(sender[1:], "big")
        for dst, payload in zip(graph[src], payloads):
            got = early[t, dst]
            got[src] = payload
            if len(got) == len(graph[dst]):
                del early[t, dst]
                masks = keep[t][dst]
                out = [got[j] if any(m) else None for j, m in zip(graph[dst], masks)]
                if multipart:
                    router.send_multipart([address(dst), packb(masks), *[p or b"\xc0" for p in out]])
                else:
                    route(router, dst, packb((out, masks)))


def naive_relay(router, graph, keep, rounds):
    rng = np.random.default_rng(2)
    for _ in range(rounds):
        for last in ("sent", "estimate"):
            waiting = len(graph)
            while waiting:
                _, body = router.recv_multipart()
                msg = unpackb(body)
                if msg["type"] == last:
                    waiting -= 1
                elif rng.random() >= P_DROP:
                    router.send_multipart([address(msg["dst"]), body])
            for i in range(len(graph)):
                router.send_multipart([address(i), packb({"type": "go"})])


def coordinate(ctx, graph, pipes, args):
    n = len(graph)
    router, reports = listen(ctx, args), listen(ctx, args)

    def broadcast(sock):
        for i in range(n):
            route(sock, i, b"go")

    def gather():
        done = []
        while len(done) < n:
            msg = unpackb(reports.recv_multipart()[1])
            if isinstance(msg, dict):  # anything else is a telemetry batch
                done.append(msg)
        return done

    def relay(rounds):
        if args.work == "naive":
            naive_relay(router, graph, keep, rounds)
        elif args.mode == "hub":
            hub_relay(router, graph, keep, rounds)
        elif args.mode != "p2p":
            bundle_relay(router, graph, keep, rounds, args.mode == "multipart")

    for pipe in pipes:
        pipe.send((router.last_endpoint.decode(), reports.last_endpoint.decode()))
    shape = (WARMUP + args.rounds, n, len(graph[0]), args.trials)
    kept = np.random.default_rng(2).random(shape, np.float32) >= P_DROP
    keep = kept.view(f"V{args.trials}")[..., 0].tolist()
    for _ in graph:
        router.recv_multipart()
    broadcast(router)
    if args.mode == "p2p" and args.work != "naive":
        where = dict(router.recv_multipart() for _ in graph)
        for i, nbrs in enumerate(graph):
            route(router, i, packb(([where[address(j)] for j in nbrs], [k[i] for k in keep])))
    relay(WARMUP)
    gather()
    wall, cpu = time.perf_counter(), time.process_time()
    broadcast(reports)
    relay(args.rounds)
    done = sorted(gather(), key=lambda msg: msg["i"])
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    broadcast(reports)
    final = b"".join(msg["w"] for msg in done)
    result = {
        "rounds_per_s": round(args.rounds / wall, 1),
        "trial_rounds_per_s": round(args.rounds * args.trials / wall, 1),
        "cpu_ms_per_round": round(1e3 * (cpu + sum(m["cpu"] for m in done)) / args.rounds, 4),
        "coordinator_cpu_ms_per_round": round(1e3 * cpu / args.rounds, 4),
    }
    if args.work != "floor":
        msd = np.mean((np.frombuffer(final) - args.dim**-0.5) ** 2) * args.dim
        result.update(msd_db=round(10 * np.log10(msd), 2), digest=hashlib.sha256(final).hexdigest()[:12])
    return result


def measure(args, work):
    args = argparse.Namespace(**vars(args), work=work, keys=zmq.curve_keypair())
    if work == "naive":
        args.trials = 1
    graph, fork = neighbours(args.nodes), multiprocessing.get_context("fork")
    procs, pipes = [], []
    for i, nbrs in enumerate(graph):
        theirs, ours = fork.Pipe(duplex=False)
        procs.append(fork.Process(target=node_main, args=(i, nbrs, args, theirs), daemon=True))
        procs[-1].start()
        theirs.close()
        pipes.append(ours)
    ctx = zmq.Context()
    try:
        return coordinate(ctx, graph, pipes, args)
    finally:
        ctx.destroy(linger=0)
        for proc in procs:
            proc.kill()
        for proc in procs:
            proc.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nodes", type=int)
    parser.add_argument("rounds", type=int)
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--trials", type=int, default=1, metavar="K")
    parser.add_argument("--dim", type=int, default=20, metavar="M")
    parser.add_argument("--curve", action="store_true")
    parser.add_argument("--only", choices=WORKS)
    args = parser.parse_args()
    if args.nodes < 2 or min(args.rounds, args.trials, args.dim) < 1:
        parser.error("need at least 2 nodes and positive rounds, trials and dim")
    results = {work: measure(args, work) for work in ([args.only] if args.only else WORKS)}
    print(json.dumps({**vars(args), **results}))


if __name__ == "__main__":
    main()
