"""The `graphfold` process."""

import contextlib
import gc
import os
import signal
import sys


def run() -> None:
    # Starting a pool of BLAS threads takes longer than most models' few matrix products.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that partial files are removed.
    try:
        from graphfold.cli import main

        status = main(sys.argv[1:])
    except KeyboardInterrupt:
        print("\ngraphfold: interrupted.", file=sys.stderr)
        status = 130
    except BrokenPipeError:
        status = 141
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)  # Freeing a large graph object by object would only cost time.


if __name__ == "__main__":
    run()
