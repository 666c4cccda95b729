"""Runs that send to the real trackers. `test_trackers` runs this with no network but loopback."""

import socket
import threading

import kraal
from kraal.trackers import Mlflow, Wandb, _tracker
from tests.cluster.support import wait_until
from tests.experiments.support import TINY
from tests.inline import inline_engine


def main():
    with socket.create_server(("127.0.0.1", 0)) as silent:  # it takes a request, and never answers
        asked = []
        threading.Thread(target=lambda: asked.append(silent.accept()), daemon=True).start()
        down = Mlflow(tracking_uri=f"http://127.0.0.1:{silent.getsockname()[1]}")
        _tracker.QUIET_WAIT_S = _tracker.SILENCE_S = 0
        callbacks = [down, lambda progress: wait_until(lambda: asked, 200)]
        kraal.train("ppo", run_dir="run", total_steps=192, callbacks=callbacks, **TINY)
        _tracker.SILENCE_S = _tracker.LONGEST_S  # a busy machine makes a database slowly

    for steps in (192, 384):  # the first has nothing to train, and only sends what is lacking
        kraal.train(
            resume="run", total_steps=steps, tracker="mlflow", callbacks=Wandb(mode="offline")
        )


if __name__ == "__main__":
    with inline_engine():
        main()
