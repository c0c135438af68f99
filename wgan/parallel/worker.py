"""The program of a worker that `launch` starts: python -m wgan.parallel.worker FOLDER PARENT."""

import os
import pickle
import sys
import time
from pathlib import Path

from wgan import faults, stop
from wgan.errors import UserError
from wgan.parallel.orphans import FOLLOWED, exit_when, exit_with_parent
from wgan.terminal import guard_streams


def main(folder: Path, parent: int) -> int:
    stop.listen()
    guard_streams()
    exit_with_parent(parent)
    rank = os.environ["RANK"]
    (folder / f"pid.{rank}.{os.getpid()}").touch()
    # A worker that waits for a dead peer, in NCCL or at the start, would wait for minutes.
    exit_when(lambda: _peer_is_lost(folder))
    try:
        from wgan.parallel.world import join

        function, arguments = pickle.loads((folder / "task").read_bytes())
        world = join(str(folder / "store"))
        result = function(world, *arguments)
        (folder / f"result.{rank}").write_bytes(pickle.dumps(result if world.rank == 0 else None))
        world.gather(None)
        world.leave()
    except Exception as error:
        if faults.lost_peer(error):
            return FOLLOWED
        where = "" if isinstance(error, UserError) else f"in worker {rank}, "
        (folder / f"error.{time.time_ns()}").write_text(where + faults.explain(error))
        return 1
    return 0


def _peer_is_lost(folder: Path) -> bool:
    for marker in folder.glob("pid.*"):
        _, rank, pid = marker.name.split(".")
        try:
            os.kill(int(pid), 0)
        except ProcessLookupError:
            if not (folder / f"result.{rank}").exists():
                return True
    return False


if __name__ == "__main__":
    status = main(Path(sys.argv[1]), int(sys.argv[2]))
    sys.stdout.flush()
    os._exit(status)  # a broken process group can hang the interpreter's own shutdown
