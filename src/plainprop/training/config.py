"""Everything about how one network is trained, with nothing left to choose."""

from dataclasses import dataclass

from plainprop.nn.activations import Activation


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """A field that shares its name with an option means the same. A model file stores this."""

    hidden: tuple[int, ...]
    activation: str
    output: str
    loss: str
    solver: str
    """Also "ridge": a linear model of numbers, solved outright."""
    sigmoid_amplitude: float = 1.0
    sigmoid_width: float = 1.0

    scaling: str = "robust"
    input_transform: str = "plain"
    """How numbers become input units: see `encoding.choosing.choose_units`."""
    bins: int = 0

    init_range: float | None = None
    """Start uniform within +- this. None is normal over sqrt(fan-in), the last layer from 0."""
    restarts: int = 1

    batch_size: int = 64
    """0 is all rows."""
    learning_rate: float = 0.001
    bias_learning_rate: float = 0.001
    summed: bool = False
    """Whether gradient descent sums a batch's increments, as the books do, or takes their mean."""
    per_fan_in: bool = False
    """Whether each layer's rate is divided by sqrt(fan-in), so that one rate suits any width."""
    scale_rate: float = 0.0
    """The rate of a learned scale for each input; 0 for none."""
    momentum: float = 0.9
    beta2: float = 0.999
    """Adam's second beta; its first is `momentum`."""
    schedule: str = "constant"
    steepness_factor: float = 1.0
    weight_decay: float = 0.0
    decoupled_decay: float = 0.0
    """A decay given as the share of each weight that a step at the full rate takes away."""
    anneal_decay: bool = False
    """Whether both decays fade to 0 over the second half of training."""
    penalty: float = 0.0
    """Adds penalty / 2 * sum(w^2) to the loss summed over all rows."""
    bayesian: bool = False
    """Whether Levenberg-Marquardt re-estimates the penalty as it goes."""
    dropout: float = 0.0
    label_smoothing: float = 0.0
    """How far class targets are eased towards an even split."""
    averaging: float = 0.0
    """Keep the weights' running mean over about this share of the steps so far; 0 for none."""
    shuffle: bool = True

    max_epochs: float = 100.0
    min_weight_change: float | None = None
    target_error_rate: float | None = None
    target_loss: float | None = None
    patience: int | None = None
    select_by_squared_error: bool = False
    """Whether the best epoch is that of the least squared error, whatever loss is trained."""

    @property
    def last_activation(self) -> Activation:
        return Activation(self.output, self.sigmoid_amplitude, self.sigmoid_width)
