"""A worker that `launch` starts: python -m wgan.parallel.worker FOLDER PARENT TIMEOUT."""

import gc
import os
import pickle
import signal
import sys
import time
from pathlib import Path

from wgan import UserError
from wgan.system import cluster, console, errors, stop
from wgan.system.files import replace

PEER_FAILED = 75  # the exit status of a worker that ends only because another one did


def main(folder: Path, parent: int, timeout: float) -> int:
    gc.set_threshold(10_000)  # full collections are a quarter of the time that torch's import takes
    stop.listen()
    console.set_up()
    stop.exit_with_parent(parent)

    def report(message: str) -> None:
        replace(folder / f"error.{time.time_ns()}", message.encode(errors="backslashreplace"))

    try:
        from torch.distributed import FileStore

        from wgan.parallel.context import join_through

        function, arguments = pickle.loads((folder / "task").read_bytes())
        launcher = cluster.launcher()
        assert launcher  # `launch` has set torchrun's variables
        context = join_through(FileStore(str(folder / "store")), launcher, timeout, report)
        stop.interrupt_set_up()
        result = function(context, *arguments)
        if context.rank == 0:
            replace(folder / "result", pickle.dumps(result))
        context.gather(None)
        context.leave()
    except KeyboardInterrupt:
        return 128 + (stop.received() or signal.SIGINT)
    except Exception as error:
        if errors.lost_peer(error):
            return PEER_FAILED
        where = "" if isinstance(error, UserError) else f"in worker {os.environ['RANK']}, "
        report(where + errors.explain(error))
        return 1
    return 0


if __name__ == "__main__":
    status = main(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
    console.flush()
    os._exit(status)  # a broken process group can hang the interpreter's own shutdown
