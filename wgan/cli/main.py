"""`wgan COMMAND`: parses the arguments, runs the command, and sets the exit status."""

import argparse
import atexit
import gc
import importlib
import importlib.metadata
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from wgan import __version__
from wgan.system import console, errors, stop

EXAMPLES = """\
examples:
  wgan train                                 digits, in a new folder under outputs/
  wgan train data=folder data.root=photos    your own pictures
  wgan verify                                does every mode train as one device does?
  wgan sample outputs/RUN --out grid.png
  wgan evaluate outputs/RUN"""


def main(arguments: list[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    console.set_up()
    atexit.register(gc.freeze)  # otherwise the exit spends a second collecting torch's modules
    try:
        # Commands are imported late, since torch takes seconds.
        if arguments[:1] in (["train"], ["verify"]):
            status = _command(arguments[0])(arguments[1:])
        else:
            options = vars(_parser().parse_args(arguments))
            command = _command(options.pop("command"))
            with stop.unwinding():
                status = command(**options)
    except SystemExit as ended:
        if ended.code:
            raise
        status = 0
    except BrokenPipeError:  # the reader of a report has gone, as after `| head`
        status = 0
    except KeyboardInterrupt:
        console.err.info("Interrupted.")
        status = 128 + (stop.received() or signal.SIGINT)
    except Exception as error:
        errors.report(error)
        status = 1
    console.flush()
    sys.exit(status or int(console.lost_output and console.output_is_result))


def _command(name: str) -> Callable[..., int | None]:
    return importlib.import_module(f"wgan.cli.{name}").main


def _whole(text: str) -> int:
    """Parse a whole number, which may be written as 1e4."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if float(text).is_integer():
            return int(float(text))
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "wgan",
        description=f"Train and use Wasserstein GANs.\n\n{EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    versions = f"wgan {__version__}, torch {importlib.metadata.version('torch')}"
    parser.add_argument("--version", action="version", version=versions)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("train", help="train; `wgan train --help` explains the keys")
    commands.add_parser("verify", help="check that every mode trains as single does")

    def on_a_run(name: str, purpose: str, device: str | None = None) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.add_argument(
            "run",
            metavar="RUN",
            type=Path,
            help="a run folder, a checkpoint, or a sweep for its best run",
        )
        command.add_argument(
            "--trust", action="store_true", help="import the classes that the run names"
        )
        if device:
            kinds = "auto, cpu, mps, cuda or cuda:INDEX"
            command.add_argument("--device", default=device, help=f"{kinds}; default: {device}")
        return command

    sample = on_a_run("sample", "draw images", device="cpu")
    sample.add_argument(
        "--out",
        type=Path,
        required=True,
        help=".png: a grid; .npz: an array; .gif: a walk between latents; no suffix: a folder",
    )
    sample.add_argument(
        "--count", type=_whole, help="default: 100, or 10 for each of up to 100 classes"
    )
    sample.add_argument("--seed", type=_whole, default=0)
    sample.add_argument("--label", help="a class's name or number, for a conditional model")

    evaluate = on_a_run("evaluate", "print quality metrics", device="auto")
    evaluate.add_argument("--json", dest="as_json", action="store_true", help="print them as JSON")
    evaluate.add_argument("--data-root", help="where the run's data is now, if it has moved")
    evaluate.add_argument(
        "--test-root", help="held-out pictures, in place of data.test_root; '': none"
    )
    evaluate.add_argument(
        "--count",
        type=_whole,
        help="the most samples; default: as the run did, and 50,000 for --fid",
    )
    evaluate.add_argument(
        "--fid", action="store_true", help="add the standard Inception FID and KID"
    )
    evaluate.add_argument(
        "--fid-weights",
        type=Path,
        metavar="FILE",
        help="for those: Inception's weights, in place of a download",
    )
    evaluate.add_argument(
        "--nearest",
        type=Path,
        metavar="FILE.png",
        help="also draw samples beside their nearest training images",
    )

    export = on_a_run("export", "write the generator for use without this package")
    export.add_argument("--out", type=Path, required=True, help="a .pt2 or .onnx file")

    rank = commands.add_parser("rank", help="list the runs of a sweep, best first")
    rank.add_argument(
        "sweeps", metavar="SWEEP", type=Path, nargs="+", help="a folder with runs below it"
    )
    rank.add_argument(
        "--all", dest="everything", action="store_true", help="show every figure, key and run"
    )
    forms = rank.add_mutually_exclusive_group()
    for form, purpose in {
        "markdown": "print the table as Markdown",
        "latex": "print the table as a LaTeX tabular",
        "json": "print everything as JSON",
        "csv": "print everything as CSV",
    }.items():
        forms.add_argument(f"--{form}", dest="form", action="store_const", const=form, help=purpose)
    rank.set_defaults(form="text")
    return parser
