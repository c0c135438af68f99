"""`--help` of the commands that take config keys."""

import textwrap
from typing import Any

import yaml

from wgan.config.command import Command
from wgan.config.request import Request
from wgan.config.source import CONF
from wgan.config.validate import allowed, keys

MOST_USED = (
    *("train.iterations", "train.batch_size", "train.lr", "seed", "data.root", "data.size"),
    *("model.conditional", "parallel.devices", "resume"),
)


def help_text(usage: str) -> str:
    defaults, fields = Request.of(Command(())).values, dict(keys())

    def entry(key: str) -> str:
        value: Any = defaults
        for name in key.split("."):
            value = value[name]
        shown = yaml.safe_dump([value], default_flow_style=True, width=200).strip()[1:-1]
        about = f"{fields[key].description}. [{allowed(fields[key])}]"
        return f"  {key}={shown}\n{textwrap.indent(textwrap.fill(about, 90), ' ' * 6)}"

    groups = [
        f"  {group.name}={'|'.join(sorted(path.stem for path in group.glob('*.yaml')))}"
        for group in sorted(CONF.iterdir())
        if group.is_dir() and group.name != "recipe"  # a recipe is chosen by `data` or `experiment`
    ]
    lines = [usage, "", "The keys that people change most, with their defaults on MNIST:"]
    lines += [*map(entry, MOST_USED), "  hydra.run.dir=outputs/TIME\n      the run folder"]
    lines += ["", "Groups:", *groups, "", "All other keys:"]
    return "\n".join([*lines, *(entry(key) for key in fields if key not in MOST_USED)])
