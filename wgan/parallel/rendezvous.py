"""The rendezvous: a job's ranks find each other through a key-value store that rank 0 opens."""

import atexit
import os
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

import torch.distributed as dist

from wgan import UserError
from wgan.system import console
from wgan.system.cluster import LOOPBACK, kill_srun_step

# Ranks can start minutes apart: a node may have to load torch from a slow file system.
TIMEOUTS_TO_JOIN, LEAST_SECONDS = 5, 120.0
QUIET_SECONDS = 30.0  # after which a rank says what it is waiting for


def tcp_store(host: str, port: int, rank: int, timeout: float) -> "dist.Store":
    """Rank 0 listens on `port`, unless torchrun does so already, and the others connect."""
    if rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        try:
            # torch's own socket would listen on every interface.
            own = socket.create_server((host, port)).detach() if host == LOOPBACK else None
            return dist.TCPStore(
                LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=own
            )
        except (OSError, dist.DistNetworkError):
            atexit.register(kill_srun_step)  # this runs after the error is shown
            raise UserError(
                f"rank 0 cannot listen on port {port}. Another job or program may be using it. "
                "Leave MASTER_PORT unset, or set it to a free port in every process."
            ) from None

    def missing() -> str | None:
        """Probe the port. torch's own wait ignores signals, and prints stack traces."""
        with suppress(OSError), socket.create_connection((host, port), timeout=5):
            return None
        return f"rank 0 at {host}:{port}"

    _wait(missing, timeout)
    return dist.TCPStore(host, port)


def meet(store: "dist.Store", rank: int, size: int, timeout: float) -> "dist.Store":
    """Wait for every rank, and return a part of `store` that no earlier start has written to.

    torchrun keeps its store over restarts, so it still has dead workers' addresses, and the nodes
    may disagree on the number of restarts. So rank 0 makes up a prefix, and sends it to a new key
    that each rank names.
    """
    name = uuid.uuid4().hex
    if rank > 0:
        store.set(f"wgan/hello/{rank}", name)
        _wait(lambda: None if store.check([f"wgan/reply/{name}"]) else "rank 0", timeout)
        name = store.get(f"wgan/reply/{name}").decode()
        store.set(f"wgan/joined/{name}/{rank}", "")
        # Until all have joined, rank 0 has no watchdog, and this rank's would take it for dead.
        _wait(lambda: None if store.check([f"wgan/complete/{name}"]) else "another rank", timeout)
        return dist.PrefixStore(name, store)

    absent = list(range(1, size))

    def missing() -> str | None:
        for other in absent.copy():
            if store.check([f"wgan/joined/{name}/{other}"]):
                absent.remove(other)
            elif store.check([f"wgan/hello/{other}"]):
                store.set(f"wgan/reply/{store.get(f'wgan/hello/{other}').decode()}", name)
        return name_ranks(absent) if absent else None

    _wait(missing, timeout)
    store.set(f"wgan/complete/{name}", "")
    return dist.PrefixStore(name, store)


def keep_to_loopback() -> dict[str, str]:
    """Return the variables that keep gloo and NCCL on loopback, and NCCL off its port 28028."""
    interface = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    names = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
    return dict.fromkeys(names, interface) | {"NCCL_RAS_ENABLE": "0"}


def name_ranks(ranks: list[int]) -> str:
    more = f" and {len(ranks) - 8} more" if ranks[8:] else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:8]))}{more}"


def _wait(missing: Callable[[], str | None], timeout: float) -> None:
    """Wait until `missing` names nobody, or raise an error at the time limit."""
    started, said = time.monotonic(), False
    limit = max(TIMEOUTS_TO_JOIN * timeout, LEAST_SECONDS)
    while who := missing():
        waited = time.monotonic() - started
        if waited > limit:
            raise UserError(
                f"{who} did not join the job within {limit:g} s. Give every rank the same "
                "MASTER_ADDR, and the same MASTER_PORT or else the same command. If they are only "
                "slow to start, raise parallel.timeout."
            )
        if waited > QUIET_SECONDS and not said:
            console.err.info(f"Waiting for {who} to join, for up to {limit:g} s")
            said = True
        time.sleep(0.05)
