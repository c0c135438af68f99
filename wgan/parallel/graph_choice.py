"""Decides whether a run's iteration is captured as a graph."""

from wgan.config import Config
from wgan.config.findings import ProbeResult
from wgan.parallel.devices import Layout, device_type


def wants_graph(config: Config) -> bool:
    """Whether the config asks for a graph. `auto` does not on a CPU, where compiling is slow."""
    return device_type(config.device) == "cuda" if config.compile == "auto" else config.compile


def uses_graph(config: Config, probe: ProbeResult, layout: Layout) -> bool:
    return wants_graph(config) and not graph_obstacle(config, probe, layout)


def graph_obstacle(config: Config, probe: ProbeResult, layout: Layout) -> str | None:
    """Return why a run that wants a graph goes without one."""
    if config.precision == "fp16":
        return "fp16 decides on the host whether to step"
    if config.compile != "auto":  # the other obstacles have been refused, or are accepted
        return None
    obstacles = {
        "parallel=dp runs its replicas in threads": config.parallel.name == "dp",
        "exact mode needs the same arithmetic in every mode": config.parallel.exact,
        "a CUDA graph would round fp64's learning rates to float32": config.precision == "fp64",
        "ranks that share a GPU add their gradients on the host": layout.context.shares_gpus,
    }
    return next((cause for cause, applies in obstacles.items() if applies), probe.uncapturable)
