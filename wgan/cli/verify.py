"""`wgan verify`: does this config train the same in every mode, on this machine?"""

from wgan import UserError
from wgan.checks.notes import describe_recipe
from wgan.cli.help import help_text
from wgan.config.command import Command
from wgan.config.request import Request
from wgan.config.resolve import resolve
from wgan.parallel.devices import node_devices
from wgan.system import console, user_code
from wgan.system.cluster import under_torchrun
from wgan.trainer import Trainer
from wgan.verify import ITERATIONS, Check, Checks, compare

USAGE = """\
Usage: wgan verify [KEY=VALUE ...]

Trains briefly in every mode, and exits with 0 only if all of them train as single does.

Examples:
  wgan verify
  wgan verify model.critic._target_=my_nets.Critic data=folder data.root=photos"""
UNKNOWN_CAUSE = (
    "none of the usual faults was found. Look for a fixed dtype, as in .float(), since this "
    "runs in float64; for state kept in global variables; for a bias just before a norm, whose "
    "gradient is only rounding; or for a train.lr so high that rounding grows past the tolerance."
)


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        console.out.info(help_text(USAGE))
        return 0
    command = Command.of(arguments)
    if command.flags:
        raise UserError(
            f"cannot read '{command.flags[0]}'. Write KEY=VALUE, such as train.lr=1e-3."
        )
    request = Request.of(command)
    if request.resume or under_torchrun():
        raise UserError("verify starts its own workers from new weights: no resume, no torchrun.")
    job = resolve(request)
    devices = node_devices(job.config)
    first = (devices[0].index,) if devices[0].type == "cuda" else None
    single = job.config.parallel.replace(name="single", devices=first)
    checks = Checks(job, Trainer(job.with_config(parallel=single, init=None)), devices)

    console.out.info("\n".join([*describe_recipe(checks.config), *checks.notes]))
    console.out.info(
        f"{ITERATIONS} iterations in float64 on {checks.place}, batch {checks.batch}\n"
    )
    console.out.info(f"{'mode':<32}{'devices':>8}{'largest difference':>21}  result")
    problems = {check.mode: problem for check in checks if (problem := _run(check))}
    faults = checks.probe.faults
    console.out.info(f"{'network probes':<32}{'':>29}  {'FAIL' if faults else 'pass'}\n")
    for line in checks.left_out:
        console.out.info(line)
    if not (problems or faults):
        console.out.info("Every mode trains as single does.")
        return 0
    for problem in dict.fromkeys(problems.values()):
        modes = [mode for mode in problems if problems[mode] == problem]
        console.out.info(f"{'; '.join(modes)}: {problem}")
    for cause in faults or [UNKNOWN_CAUSE]:
        console.out.info(f"Likely cause: {cause}")
    return 1


def _run(check: Check) -> str | None:
    """Run a check and print its row. Return what went wrong, or None."""
    try:
        difference = compare(check.expected(), check.actual(), check.tolerance)
        largest = f"{difference.largest:.1e}" if difference.largest else "0"
        problem = difference.first and f"the first to differ is {difference.first}."
    except Exception as error:  # a network that breaks one mode must not hide the other rows
        largest = "error"
        problem = str(error) if isinstance(error, UserError) else user_code.describe(error)
    result = "FAIL" if problem else "pass"
    console.out.info(f"{check.mode:<32}{check.devices:>8}{largest:>21}  {result}")
    return problem
