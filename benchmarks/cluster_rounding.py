"""What the rounding of weights between machines does to IMPALA's policy, and to its learning.

    python benchmarks/cluster_rounding.py [--exact] [flags for train.py]

It trains on this machine, and its actors get the weights that another machine would. To compare
learning by steps, run it again with --exact. It needs discrete actions and no LSTM.
"""

import argparse
import pickle
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from kraal.collect.ordering import Publication
from kraal.collect.weights import WeightSender
from kraal.training import SampleStream

ROOT = Path(__file__).parents[1]
EVERY = 10  # versions between measurements


class Probe:
    """Stands between a stream and its learner."""

    def __init__(self, exact):
        self.exact, self.sender = exact, WeightSender(exact=False, put=self.put)
        self.bytes = self.versions = 0
        self.model = self.obs = self.previous = None
        self.rows = []

    def put(self, value):
        self.bytes += len(pickle.dumps(value))
        return value

    def stream(self):
        probe = self

        class ProbedStream(SampleStream):
            def __init__(self, run, *args, **kwargs):
                from atari_model import make_model

                super().__init__(run, *args, **kwargs)
                with torch.random.fork_rng([]):
                    probe.model = make_model(run.config, run.spaces, run.encoder).eval()

            def publish(self, weights, version):
                super().publish(probe.as_received(weights, version), version)

            def get(self):
                if sample := super().get():
                    probe.obs = sample.data["obs"]
                return sample

        return ProbedStream

    def as_received(self, weights, version):
        if self.exact:
            return weights
        shared = self.sender.share(Publication(weights, version, ()), "another machine")
        rounded = shared.function(*shared.values)
        self.versions += 1
        if self.versions % EVERY == 0 and self.obs is not None:
            layers = [name for name in weights if not np.array_equal(weights[name], rounded[name])]
            norm = np.linalg.norm
            error = max(
                norm(rounded[name] - weights[name]) / norm(weights[name]) for name in layers
            )
            true, *others = map(self.log_policy, (weights, rounded, self.previous))
            kl = [float((true.exp() * (true - other)).sum(-1).mean()) for other in others]
            self.rows.append([error, *kl])
        self.previous = weights
        return rounded

    def log_policy(self, weights):
        self.model.set_weights(weights)
        with torch.no_grad():
            return self.model.policy(torch.as_tensor(self.obs).cpu()).double().log_softmax(-1)

    def report(self):
        whole = sum(array.nbytes for array in self.previous.values())
        print(f"A version takes {self.bytes / self.versions:,.0f} of its {whole:,} bytes.")
        names = ["relative error of the worst layer", "KL from rounding", "KL from one update"]
        for name, column in zip(names, np.transpose(self.rows), strict=True):
            print(f"{name:35} mean {column.mean():.2g}, largest {column.max():.2g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--exact", action="store_true", help="do not round")
    args, flags = parser.parse_known_args()
    probe = Probe(args.exact)
    sys.path.insert(0, str(ROOT))
    sys.argv[1:] = ["--master_address=local", *flags]
    try:
        with mock.patch("kraal.training.SampleStream", probe.stream()):
            runpy.run_path(str(ROOT / "train.py"), run_name="__main__")
    finally:
        if probe.rows:
            probe.report()


if __name__ == "__main__":
    main()
