"""`wgan verify`: does this config train the same in every mode, on this machine?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import torch

from wgan.config import Config, parse
from wgan.config import compose as overrides
from wgan.config.schema import Cuda
from wgan.data import Dataset, load_data
from wgan.errors import UserError
from wgan.machine import fit_threads, under_torchrun
from wgan.networks import Pair
from wgan.networks.hazards import find_hazards
from wgan.networks.prepare import batch_norms, prepare_networks
from wgan.parallel.compiled import require_compiler
from wgan.parallel.devices import node_devices
from wgan.parallel.launch import launch
from wgan.parallel.world import World
from wgan.run.trace import ITERATIONS, Trace, compare, first_gradients, trace_run, trace_runs

USAGE = """\
Usage: wgan verify [KEY=VALUE ...]

Trains briefly in every mode, and exits with 0 only if all of them train as single does."""
TOLERANCE = 1e-8
PENALTY_TOLERANCE = 1e-10
CPU_DEVICES = 3
UNKNOWN_CAUSE = (
    "none of the usual faults was found. Look for a fixed dtype, as in .float(), since this "
    "runs in float64; for state kept in plain attributes; or for a "
    "train.lr so high that rounding grows past the tolerance."
)


@dataclass(frozen=True)
class Check:
    mode: str
    devices: int
    expected: Callable[[], Trace]
    actual: Callable[[], Trace]
    tolerance: float = TOLERANCE


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(overrides.help_text(USAGE))
        return 0
    asked = parse(overrides.compose(arguments))
    if asked.resume or under_torchrun():
        raise UserError("verify starts its own workers from new weights: no resume, no torchrun.")
    fit_threads()
    own_devices = node_devices(asked)
    if asked.compile:
        require_compiler(own_devices[0])
    data = load_data(asked.data)
    networks, notes = prepare_networks(asked, data.info)
    hazards = find_hazards(networks, asked, data.info)
    config, count = _plan(asked, own_devices)

    place = "GPUs" if config.device == "cuda" else "the CPU"
    print(*data.notes, *notes, sep="\n")
    print(f"{ITERATIONS} iterations in float64 on {place}, batch {config.train.batch_size}\n")
    print(f"{'mode':<28}{'devices':>8}{'largest difference':>21}  result")
    failures = [
        failure
        for check in _checks(asked, config, count, networks, data)
        if (failure := _run(check))
    ]
    print(f"{'network probes':<28}{'':>29}  {'FAIL' if hazards else 'pass'}\n")
    if batch_norms(networks):
        print("Micro-batches and exact mode were left out, since BatchNorm rules them out.")
    if not (failures or hazards):
        print("Every mode trains as single does.")
        return 0
    for line in *failures, *(f"Likely cause: {cause}" for cause in hazards or [UNKNOWN_CAUSE]):
        print(line)
    return 1


def _plan(asked: Config, own_devices: tuple[torch.device, ...]) -> tuple[Config, int]:
    """The config of the rehearsals, with a batch that its devices do not divide."""
    gpus = 0 if asked.device == "cpu" else torch.cuda.device_count()
    count = len(own_devices) if len(own_devices) > 1 and asked.parallel.devices else 0
    count = count or (gpus if gpus > 1 else CPU_DEVICES)
    batch = max(asked.train.batch_size, count)
    config = asked.replace(
        device="cuda" if gpus > 1 else "cpu",
        precision="fp64",
        compile=False,
        cuda=Cuda(tf32=False, autotune=False),
        train=asked.train.replace(
            batch_size=batch if batch % count else batch + 1,
            iterations=max(asked.train.iterations, ITERATIONS),
        ),
    )
    return config, count


def _checks(
    asked: Config, config: Config, count: int, networks: Pair, data: Dataset
) -> Iterator[Check]:
    listed = asked.parallel.devices if isinstance(asked.parallel.devices, tuple) else ()

    def variant(mode: str, micro_batch: int | None = None, exact: bool = False) -> Config:
        devices = 1 if mode == "single" else count
        indices = listed[:devices] if len(listed) > 1 else devices
        precision = asked.precision if exact else "fp64"
        return config.replace(
            parallel=config.parallel.replace(
                name=mode, devices=indices, micro_batch=micro_batch, exact=exact
            ),
            precision=precision,
        )

    def here(config: Config) -> Callable[[], Trace]:
        return cache(lambda: trace_run(World(), config, data))

    # (suffix, micro-batch, exact)
    styles: list[tuple[str, int | None, bool]] = [("", None, False)]
    if not batch_norms(networks):
        small = asked.parallel.micro_batch or max(1, config.train.batch_size // count // 2)
        styles.append((f", micro-batch {small}", small, False))
        styles.append((f", exact in {asked.precision}", asked.parallel.micro_batch, True))
    in_workers = [variant("ddp", *style[1:]) for style in styles]
    single = here(variant("single"))

    @cache
    def launched() -> list[Trace] | UserError:
        """One start of the workers serves all rows, and so does its failure."""
        try:
            return launch(count, trace_runs, in_workers, data.info)
        except UserError as error:
            return error

    def from_workers(row: int) -> Trace:
        if isinstance(traces := launched(), UserError):
            raise traces
        return traces[row]

    for i, (suffix, micro_batch, exact) in enumerate(styles):
        alone = here(variant("single", micro_batch, exact))
        expected, tolerance = (alone, 0.0) if exact else (single, TOLERANCE)
        if not exact:
            yield Check(f"single{suffix or ', again'}", 1, single, alone)
        yield Check(
            f"dp{suffix}", count, expected, here(variant("dp", micro_batch, exact)), tolerance
        )
        yield Check(f"ddp{suffix}", count, expected, partial(from_workers, i), tolerance)

    if networks.tuned:
        plain = variant("single").replace(loss=config.loss.replace(tuned=False))
        yield Check(
            "tuned penalty against plain",
            1,
            lambda: first_gradients(plain, data),
            lambda: first_gradients(variant("single"), data),
            PENALTY_TOLERANCE,
        )
    if asked.compile:  # on the user's own device, so that one GPU gets its CUDA graph checked
        eager = variant("single").replace(device=asked.device)
        yield Check("compiled against eager", 1, here(eager), here(eager.replace(compile=True)))


def _run(check: Check) -> str | None:
    """Print the check's row, and return what went wrong."""
    try:
        difference = compare(check.expected(), check.actual(), check.tolerance)
        largest = f"{difference.largest:.1e}" if difference.largest else "0"
        problem = difference.first and f"the first to differ is {difference.first}."
    except Exception as error:  # a network that breaks one mode must not hide the other rows
        largest = "error"
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        problem = kind + str(error).rpartition("\n")[2]
    result = "FAIL" if problem else "pass"
    print(f"{check.mode:<28}{check.devices:>8}{largest:>21}  {result}", flush=True)
    return problem and f"{check.mode}: {problem}"
