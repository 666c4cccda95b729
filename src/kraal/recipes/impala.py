"""Types and limits of IMPALA's settings. Their values are in the application's `impala_config`."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, ClassVar, Literal

from pydantic import Field, create_model

from kraal._environ import environ
from kraal._names import is_own_encoder
from kraal.envs import Spaces
from kraal.recipes.impala_scaling import SCALED_KEYS, scaled
from kraal.settings.run import Problem, RunSettings

__all__ = ["ImpalaSettings", "schema_for", "using"]

NEWER_SETTINGS = {
    "epochs",
    "scale_rewards",
    "lr",
    "entropy_bonus",
    "tracker",
    "soap_beta2",
    "replay_size",
    "entropy_decay_steps",
    "advantage_decay",
    "weight_decay",
    "dense_layer_norm",
    "initial_std",
    "fit_gamma",
}

# These are newer too, and only an application that has them heeds them.
MACHINE_SETTINGS = {"cores", "inference", "learner_num", "precision", "cuda_graphs"}


class ImpalaSettings(RunSettings):
    """A default here serves runs and copied applications that are older than its setting."""

    ADJUSTABLE: ClassVar[frozenset[str]] = RunSettings.ADJUSTABLE | {
        "lr_scheduler",
        "lr_decay_steps",
        *MACHINE_SETTINGS - {"cores"},
    }
    RELEASED_KEYS: ClassVar[frozenset[str]] = frozenset()  # of a config that Kraal 0.1 copied out
    ALIASES: ClassVar[Mapping[str, str]] = {
        "normalise": "normalise_obs",
        "vtrace_lambda": "gae_lambda",
        "warmup_steps": "learning_starts",
    }

    max_episode_steps: int | None = Field(None, ge=1)
    """Episodes time out after this many steps. none: the environment's own limit."""
    framework: Literal["torch", "paddle"]
    """torch or paddle."""
    sample_batch_steps: int = Field(ge=1)
    """Steps in an unroll."""
    train_batch_size: int = Field(ge=2)
    """Steps in an update."""
    epochs: int = Field(1, ge=1)
    """Updates that each batch takes part in."""
    replay_size: int = Field(0, ge=0)
    """Recent steps to keep. An update also learns values, but not actions, from a batch of them."""
    sample_queue_max_size: int = Field(ge=1)
    """Samples that may wait for the learner before actors have to."""
    params_broadcast_interval: int = Field(ge=1)
    """Samples that the learner takes before it offers newer weights."""
    get_remote_metrics_interval: int = Field(ge=1)
    """Samples between an actor's reports of scores."""
    pack_frames: bool | None
    """Send each frame once, compressed. none: only on a cluster."""
    onnx_inference: bool = False
    """Act on ONNX Runtime. Paddle models and the LSTM never do."""

    cores: int | None = Field(None, ge=1, le=4096)
    """Scale the default actors, batch and learning rate up to this many cores. none: do not."""
    inference: Literal["actors", "learner"] = "actors"
    """actors: each acts on its own model. learner: one model on its device acts for them all."""
    learner_num: int = Field(1, ge=1, le=64)
    """Learner processes, which share out the actors and each batch. On GPUs, each has its own."""
    precision: Literal["auto", "bfloat16", "float32"] = "float32"
    """Of the learner's trunk. auto: bfloat16 for Kraal's convolutions on a GPU that has it."""
    cuda_graphs: bool = True
    """On a GPU, launch an update's kernels all at once, if the model can be captured."""

    normalise_obs: bool
    """Standardise the inputs and, for pictures, add LayerNorm to the dense layer."""
    small_convolutions: bool = False
    """Longer strides than PARL's network, for a third of the work."""
    hidden_size: int = Field(ge=1)
    """Width of the dense layers and of the LSTM."""
    dense_layer_norm: bool = False
    """Vectors pass through LayerNorm and ReLU after each dense layer, in place of tanh."""
    initial_std: float | None = Field(1.0, ge=1e-3, le=1e3)
    """Continuous actions' noise at the start, in half ranges. none: less for more dimensions."""
    lstm: bool
    """Give the policy a memory."""
    lstm_last_action: bool
    """Tell the LSTM the previous action."""
    lstm_last_reward: bool
    """Tell the LSTM the previous reward."""
    learning_starts: int = Field(ge=0)
    """Steps before the first update. They only gather input statistics."""
    normalise_steps: int | None = Field(ge=0)
    """Input statistics freeze after this many steps. none: never."""

    scale_rewards: bool = False
    """Divide rewards by the deviation of the running discounted return."""
    gamma: float = Field(ge=0, le=1)
    """Discount."""
    fit_gamma: bool = False
    """Lower gamma to suit episodes that time out early. false if you set gamma."""
    gae_lambda: float = Field(ge=0, le=1)
    """Shortens V-trace's traces; 1 is the published algorithm."""
    clip_rho_threshold: float = Field(gt=0, le=1e38)
    """Cap on importance ratios in value targets."""
    clip_pg_rho_threshold: float = Field(gt=0, le=1e38)
    """Cap on importance ratios in the policy gradient, when clip_ratio is none."""
    clip_ratio: float | None = Field(gt=0, le=1e38)
    """Use PPO's clipped objective with this range. none: V-trace's own gradient."""
    standardise_advantages: bool
    """Give each batch's advantages mean 0 and deviation 1."""
    advantage_decay: float = Field(0.0, ge=0, lt=1)
    """That deviation is a running one, which keeps this share of its square at each update."""
    mean_losses: bool
    """Average the losses over a batch instead of summing them."""
    vf_loss_coeff: float = Field(ge=0)
    """Weight of half the squared value error."""
    entropy_bonus: float | None = Field(None, ge=0, exclude=True)
    """Weight of the policy's entropy. It sets entropy_coeff_scheduler to one value."""
    entropy_coeff_scheduler: list[tuple[int, float]] = Field(min_length=1)
    """[(first update, coefficient), ...]. A bonus is negative."""
    entropy_decay_steps: int | None = Field(None, ge=1)
    """The bonus also falls linearly over this many steps, to 15%. none if you set the bonus."""
    lr: float | None = Field(None, ge=0, exclude=True)
    """The learning rate at the start. It sets lr_scheduler to one value."""
    lr_scheduler: list[tuple[int, float]] = Field(min_length=1)
    """[(first update, learning rate), ...], such as "[(0, 1e-3), (20000, 5e-4)]"."""
    lr_decay_steps: int | None = Field(ge=1)
    """The rate also falls linearly over this many steps, to 5% of itself. none: it does not."""
    optimizer: Literal["adam", "rmsprop", "soap"]
    """adam, rmsprop or soap."""
    optimizer_epsilon: float = Field(gt=0)
    """Added to the optimiser's denominator."""
    soap_beta2: float = Field(0.999, gt=0, lt=1)
    """The share of its mean of squared gradients that soap keeps at each update."""
    weight_decay: float = Field(0.0, ge=0, le=10)
    """Each update shrinks weights by this times the learning rate, as in AdamW."""
    max_grad_norm: float = Field(gt=0)
    """Longer gradients are scaled down to this norm."""

    @classmethod
    def expand(cls, values: dict[str, Any]) -> dict[str, Any]:
        short = {key: values.pop(key) for key in [*values] if cls.model_fields[key].exclude}
        if (rate := short.get("lr")) is not None:
            values["lr_scheduler"] = [(0, rate)]
        if (bonus := short.get("entropy_bonus")) is not None:
            values["entropy_coeff_scheduler"] = [(0, -bonus)]
        return values

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
        """A longer run than usual gets a longer decay, and a big machine more actors."""
        if not cls.RELEASED_KEYS and defaults.keys() >= SCALED_KEYS:
            defaults = scaled(_whole_unrolls(defaults, chosen), chosen)
        total = chosen.get("total_steps", 0)
        for key, span in (("lr_decay_steps", total), ("entropy_decay_steps", total // 4)):
            if 0 < (defaults.get(key) or 0) < span:
                defaults = defaults | {key: span}
        if "entropy_coeff_scheduler" in chosen and not cls.RELEASED_KEYS:  # it is used as it stands
            defaults = defaults | {"entropy_decay_steps": None}
        return super().fit_defaults(defaults, chosen)

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        if is_own_encoder(self.encoder) and self.framework != "torch":
            yield Problem(("encoder", "framework"), "an encoder is a PyTorch module. Use torch")
        yield from self._machine_problems()
        if spare := self.train_batch_size % self.sample_batch_steps:
            whole = self.train_batch_size - spare + self.sample_batch_steps
            yield Problem(
                ("train_batch_size", "sample_batch_steps"),
                f"a batch would cut an unroll in two. Use a multiple, such as {whole}",
            )
        for key in ("lr_scheduler", "entropy_coeff_scheduler"):
            starts = [start for start, _ in getattr(self, key)]
            if starts[0] != 0 or any(a >= b for a, b in pairwise(starts)):
                yield Problem((key,), "start at update 0, and list the updates in rising order")
        if any(rate < 0 for _, rate in self.lr_scheduler):
            yield Problem(("lr_scheduler",), "a rate is negative. Use a small positive one")

    def _machine_problems(self) -> Iterator[Problem]:
        fields = ImpalaSettings.model_fields
        used = sorted(key for key in MACHINE_SETTINGS if getattr(self, key) != fields[key].default)
        for key in used:
            spread = key in ("inference", "learner_num")
            if self.RELEASED_KEYS:
                if key not in self.RELEASED_KEYS:
                    yield Problem((key,), "this application is older. Copy it anew: kraal init")
            elif spread and self.deterministic:
                yield Problem((key, "deterministic"), "such a run depends on timing. Leave one out")
            elif self.framework != "torch" and (spread or getattr(self, key) == "bfloat16"):
                yield Problem((key, "framework"), "that needs PyTorch. Use torch")
            elif key == "learner_num" and self.train_batch_size < self._least_batch:
                remedy = f"each learner needs an unroll. Use a batch of {self._least_batch} or more"
                yield Problem((key, "train_batch_size"), remedy)

    @property
    def _least_batch(self) -> int:
        return self.learner_num * self.sample_batch_steps


def _whole_unrolls(defaults: dict[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Of the sizes of a batch and of an unroll, fit the default to the one that the user chose."""
    batch, steps = ({**defaults, **chosen}[k] for k in ("train_batch_size", "sample_batch_steps"))
    if "train_batch_size" not in chosen and "sample_batch_steps" in chosen:
        return defaults | {"train_batch_size": steps * max(1, round(batch / steps))}
    if "train_batch_size" in chosen and "sample_batch_steps" not in chosen:
        fitting = [size for size in range(steps // 2 + 1, steps + 1) if batch % size == 0]
        return defaults | {"sample_batch_steps": max(fitting, default=steps)}
    return defaults


def schema_for(config: Mapping[str, Any]) -> type[ImpalaSettings]:
    """Make any key that a user added to the config a setting too, typed like its value."""
    # A user's key stays the user's, though a later release may have a setting of that name.
    own = ImpalaSettings.model_fields.keys() | ImpalaSettings.ALIASES.keys()
    own -= NEWER_SETTINGS | MACHINE_SETTINGS if "encoding" not in config else set()
    added: dict[str, Any] = {
        key: (Any if value is None else type(value), value)
        for key, value in config.items()
        if key not in own
    }
    schema = create_model("Settings", __base__=ImpalaSettings, **added)
    schema.RELEASED_KEYS = frozenset(() if "encoding" in config else config)
    return schema


def using(framework: str) -> AbstractContextManager[None]:
    """Have models that are imported meanwhile, here and in new actors, use this framework."""
    return environ("PARL_BACKEND", framework)
