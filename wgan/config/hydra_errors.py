"""Hydra's errors, reworded as short messages."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from wgan import UserError
from wgan.config.validate import missing_header, unknown_key
from wgan.config.values import key_of

# The Hydra plugins that an extra of this package installs.
PLUGINS = {
    "hydra/launcher/joblib": "joblib",
    "hydra/launcher/submitit_local": "submitit",
    "hydra/launcher/submitit_slurm": "submitit",
    "hydra/sweeper/optuna": "optuna",
}


@contextmanager
def plain_errors(overrides: Sequence[str] = ()) -> Iterator[None]:
    """Turn Hydra's and OmegaConf's errors into a `UserError`."""
    try:
        yield
    except OverrideParseException as error:
        raise UserError(
            f"cannot read '{error.override}'. Write KEY=VALUE, such as train.lr=1e-3."
        ) from None
    except RecursionError:  # anchors and interpolations can nest beyond a file's own depth
        raise UserError(
            "the config is nested too deeply, or contains itself. Flatten it."
        ) from None
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if extra := PLUGINS.get(f"{group}/{name}"):
            problem = f'this sweep needs a plugin: pip install ".[{extra}]" in the clone'
        elif error.options:
            problem = f"{group} must be {' or '.join(error.options)}, not {name!r}"
        else:
            problem = f"there is no config named {error.missing_cfg_file!r}"
        raise UserError(f"{problem}.") from None
    except (HydraException, OmegaConfBaseException) as error:
        if found := re.match(r"In '(\w+)/.*': Could not override '[\w/]+@\1\.", str(error)):
            raise missing_header(found[1]) from None
        cause = error.__cause__
        if isinstance(cause, ConfigAttributeError | ConfigKeyError) and cause.full_key:
            # Hydra names only the first missing part of the key, which may be a whole section.
            typed = (key for key in map(key_of, overrides) if key.startswith(f"{cause.full_key}."))
            raise unknown_key(next(typed, cause.full_key)) from None
        raise UserError(" ".join(f"{error} {f'({cause})' if cause else ''}".split())) from None
