"""How the truth is put to a network's output units, and how their outputs are read back."""

from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Records
from plainprop.data.profiles import mean_and_deviation
from plainprop.data.targets import Target
from plainprop.kernels.layout import READOUT
from plainprop.nn.activations import Activation


@dataclass(frozen=True, eq=False)
class OutputCoding:
    """Output unit j stands for shift[j] + scale[j] * output: a number or a probability."""

    shift: Floats
    scale: Floats
    multiclass: bool = False
    """Whether there is one target, with an output for each of its classes."""

    def encode(self, target: Target, y_true: Floats) -> Floats:
        """What the outputs should be, (rows, outputs); with `one_of_many`, which should be on."""
        if self.multiclass:
            return y_true
        meant = y_true == np.array(target.positives) if target.classes else y_true
        return (meant - self.shift) / np.where(self.scale == 0, 1.0, self.scale)

    def readout(self, target: Target) -> Records:
        """A record for each column of the answers."""
        readout = np.zeros(len(target.output_names), READOUT)
        readout["is_probability"] = target.task == "classification"
        readout["is_multiclass"] = len(target.classes) == 1
        readout["shift"], readout["scale"] = self.shift, self.scale
        if len(readout) == len(self.scale):
            readout["output"] = np.arange(len(readout))
        else:  # two classes share one output
            negative = readout[1 - target.positives[0]]
            negative["shift"], negative["scale"] = 1.0 - self.shift[0], -self.scale[0]
        return readout


def choose_coding(
    target: Target, y_true: Floats, weights: Floats | None, output: Activation, scaling: str
) -> OutputCoding:
    low, high = output.ends
    if target.classes:
        multiclass = not target.positives or output.name == "softmax"
        ones = np.ones(len(target.classes[0]) if multiclass else len(target.names))
        return OutputCoding(-low / (high - low) * ones, ones / (high - low), multiclass)
    if scaling == "none":
        return OutputCoding(np.zeros(y_true.shape[1]), np.ones(y_true.shape[1]))
    if output.name == "linear" and scaling in ("robust", "standard"):
        means, deviations = zip(*(mean_and_deviation(c, weights) for c in y_true.T), strict=True)
        return OutputCoding(np.array(means), np.array(deviations))
    if output.name == "linear" and scaling == "symmetric":
        low = -1.0
    scale = np.ptp(y_true, axis=0) / (high - low)
    return OutputCoding(y_true.min(axis=0) - low * scale, scale)
