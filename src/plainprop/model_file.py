"""The model file: arrays in safetensors, and everything else as JSON in its metadata.

`docs/model-file.md` gives the format. Loading runs no code and trusts nothing it reads.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from cattrs import Converter, override
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn
from numpy.typing import NDArray

from plainprop.arrays import Records
from plainprop.data.encoder import Encoder
from plainprop.data.fingerprint import Fingerprint
from plainprop.data.region import Region
from plainprop.data.schema import Column, Schema
from plainprop.data.targets import OutputCoding, Target
from plainprop.errors import Message, PlainpropError, from_data, to_data
from plainprop.intervals import Intervals, Spread
from plainprop.io import FilePath, replacing
from plainprop.kernels.epoch import HISTORY_COLUMNS
from plainprop.kernels.layout import FEATURE, LOGGED, UNIT
from plainprop.metadata import Metadata, OnlineState
from plainprop.metrics import Evaluation, Verdict
from plainprop.model import Member, Model
from plainprop.nn.network import Network
from plainprop.options import Options, check_options, option_values
from plainprop.tables.table import ColumnFormat
from plainprop.training.job import TrainConfig

FORMAT_VERSION = 2

Arrays = dict[str, NDArray[Any]]

_KEYS: dict[type, dict[str, str]] = {
    Schema: {"formats": "readings"},
    Column: {"has_missing": "has_gaps"},
    ColumnFormat: {"na_values": "gaps"},
    TrainConfig: {
        "input_transform": "form",
        "beta2": "square_memory",
        "decoupled_decay": "shrinkage",
        "anneal_decay": "fading_decay",
        "label_smoothing": "smoothing",
        "select_by_squared_error": "judge_by_squared",
    },
    Fingerprint: {"hash_bits": "marks"},
    Region: {"centers": "centres"},
    Metadata: {
        "evaluation": "assessment",
        "target_formats": "targets",
        "chunked": "streamed",
        "n_updates": "updates",
    },
    Evaluation: {"plot_data": "tallies"},
    Verdict: {"baseline": "rival"},
    OnlineState: {"drift": "pace"},
}
"""The file's key for each stored field that has another name in the code.

Keys never change, so a renamed field is entered here. A test saves released files anew to check.
The keys of `Model` and `Member`, whose arrays are stored apart, are in `_describe_model`.
"""

_ZERO_IF_ABSENT = ("lookup_at", "n_levels", "sign")
"""The fields of features and units that are stored only where some are not 0."""


def _overrides(cls: type) -> dict[str, Any]:
    """Return how cattrs is to treat a stored dataclass's fields."""
    overrides = {name: override(rename=key) for name, key in _KEYS.get(cls, {}).items()}
    if cls is Metadata:
        overrides["rows"] = override(omit_if_default=False)
    if cls is Evaluation:  # a model file holds no rows
        overrides["unseen"] = override(omit=True)
    return overrides


_converter = Converter(detailed_validation=False)
_converter.register_structure_hook_factory(
    is_dataclass, lambda cls: make_dict_structure_fn(cls, _converter, **_overrides(cls))
)
_converter.register_unstructure_hook_factory(
    is_dataclass,
    lambda cls: make_dict_unstructure_fn(
        cls, _converter, _cattrs_omit_if_default=cls is Metadata, **_overrides(cls)
    ),
)
_converter.register_unstructure_hook(Message, to_data)
_converter.register_structure_hook(Message, lambda data, _: _read_notice(data))


def _read_notice(data: Any) -> Message:
    """Return a stored notice. Version 1 has only its English text."""
    notice = Message("{text}", text=data) if isinstance(data, str) else from_data(data)
    notice.render(str)  # a damaged one must fail now, not when it is shown
    return notice


def save_model(model: Model, path: FilePath) -> None:
    """Write a model file. An earlier file at `path` stays whole if this fails."""
    arrays = _collect_arrays(model)
    description = json.dumps(_describe_model(model), default=_to_json_value)
    metadata = {
        "format": "plainprop",
        "version": str(FORMAT_VERSION),
        "model": description,
        "sha256": _checksum(description, arrays),
    }
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, metadata))


def load_model(path: FilePath, may_forecast: bool = False) -> Model:
    """Read and check a model file. A forecaster's is refused, unless the caller can use one."""
    if not Path(path).is_file():
        raise PlainpropError('There is no model file "{path}".', path=path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise PlainpropError('Cannot read "{path}": {cause}.', path=path, cause=error) from error
    except (safetensors.SafetensorError, TypeError) as error:
        raise PlainpropError(
            '"{path}" is not a plainprop model, or it was cut short ({cause}).',
            path=path,
            cause=error,
        ) from error
    try:
        if metadata["sha256"] != _checksum(metadata["model"], arrays):
            raise PlainpropError("something is wrong with its checksum")
        model = _read_model(json.loads(metadata["model"]), arrays)
        if wrong := next((key for key, holds in _list_checks(model) if not holds), None):
            raise PlainpropError("something is wrong with its {key}", key=wrong)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise _damaged(path, error) from error
    if model.metadata.forecaster and not may_forecast:
        raise PlainpropError(
            '"{path}" is a forecaster, which only `predict` and `inspect` take. For its backtest '
            "and report, run `forecast` again.",
            path=path,
        )
    return model


def _damaged(path: FilePath, cause: object) -> PlainpropError:
    return PlainpropError(
        'The model file "{path}" is damaged ({cause}). Copy or train it again.',
        path=path,
        cause=cause,
    )


def _check_format(metadata: Mapping[str, str], path: FilePath) -> None:
    if metadata.get("format") != "plainprop":
        raise PlainpropError('"{path}" is not a plainprop model.', path=path)
    version = metadata.get("version", "")
    if not re.fullmatch("[1-9][0-9]{0,8}", version):
        raise _damaged(path, Message("something is wrong with its format version"))
    if int(version) > FORMAT_VERSION:
        raise PlainpropError(
            '"{path}" has format version {version}, which is newer than this plainprop reads '
            "({newest}). Upgrade plainprop.",
            path=path,
            version=version,
            newest=FORMAT_VERSION,
        )


def _checksum(description: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def _to_json_value(value: Any) -> Any:
    """Convert what JSON has no form for. Dates go as text, and their dtype restores them."""
    if isinstance(value, Network):
        return vars(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _describe_model(model: Model) -> dict[str, Any]:
    options = option_values(model.options)
    if isinstance(model.options.class_weight, Mapping):
        options["class_weight"] = list(model.options.class_weight.items())
    classes = [{"dtype": labels.dtype.str, "labels": labels} for labels in model.target.classes]
    return {
        "schema": _converter.unstructure(model.schema),
        "target": vars(model.target) | {"classes": classes},
        "one_of_many": model.coding.multiclass,
        "amounts": model.coding.amounts,
        "spread": model.intervals and _converter.unstructure(model.intervals.spread),
        "members": [
            {
                "share": m.ensemble_weight,
                "recipe": _converter.unstructure(m.config),
                "stop_reason": m.stop_reason,
            }
            for m in model.members
        ],
        "options": options,
        "fingerprints": _converter.unstructure(model.fingerprints),
        "notes": _converter.unstructure(model.metadata),
    }


def _collect_arrays(model: Model) -> Arrays:
    arrays: dict[str, Any] = {
        "coding.shift": model.coding.shift,
        "coding.scale": model.coding.scale,
        "residuals": model.intervals and model.intervals.errors,
        "lookups": model.encoder.lookups if len(model.encoder.lookups) else None,
        "rehearsal": model.rehearsal,
    }
    for prefix, records in (
        ("features", model.encoder.features),
        ("units", model.encoder.input_units),
    ):
        names = (
            n for n in records.dtype.names or () if n not in _ZERO_IF_ABSENT or records[n].any()
        )
        arrays |= {f"{prefix}.{name}": records[name] for name in names}
    for m, member in enumerate(model.members):
        own: Arrays = {"inputs": member.inputs, "history": member.history}
        own |= {f"memory.{name}": state for name, state in member.optimizer_state.items()}
        for k, layer in enumerate(member.network.layers):
            own[f"weights.{k}"] = _to_float32_if_exact(layer.weights)
            own[f"biases.{k}"] = _to_float32_if_exact(layer.biases)
        arrays |= {f"members.{m}.{name}": array for name, array in own.items()}
    return {name: np.ascontiguousarray(a) for name, a in arrays.items() if a is not None}


def _to_float32_if_exact(array: NDArray[Any]) -> NDArray[Any]:
    single = array.astype(np.float32)
    return single if np.array_equal(single, array) else array


def _read_model(description: dict[str, Any], arrays: Arrays) -> Model:
    schema = _converter.structure(description["schema"], Schema)
    target = description["target"]
    target["extents"] = list(map(tuple, target.get("extents", _guess_extents(description, arrays))))
    target |= {key: tuple(value) for key, value in target.items() if isinstance(value, list)}
    target["classes"] = tuple(np.array(c["labels"], dtype=c["dtype"]) for c in target["classes"])
    options = description["options"]
    if isinstance(options["init"], dict):
        options["init"] = Network(**options["init"])
    if isinstance(options["class_weight"], list):
        options["class_weight"] = dict(options["class_weight"])
    spread = _converter.structure(description.get("spread") or {}, Spread)
    return Model(
        Encoder(
            schema,
            _read_records(arrays, "features", FEATURE),
            _read_records(arrays, "units", UNIT),
            arrays.get("lookups", np.zeros(0)),
        ),
        Target(**target),
        OutputCoding(
            arrays["coding.shift"],
            arrays["coding.scale"],
            description["one_of_many"],
            tuple(description.get("amounts", ())),
        ),
        tuple(
            _read_member(member, _with_prefix(arrays, f"members.{m}."))
            for m, member in enumerate(description["members"])
        ),
        check_options(Options(**options)),
        _converter.structure(description["fingerprints"], tuple[Fingerprint, ...]),
        Intervals(arrays["residuals"], spread) if "residuals" in arrays else None,
        arrays.get("rehearsal"),
        _converter.structure(description["notes"], Metadata),
    )


def _guess_extents(description: dict[str, Any], arrays: Arrays) -> list[tuple[float, float, float]]:
    """Return wide `Target.extents` for version 1, which tells of its targets only their scaling."""
    is_scaled = description["members"][0]["recipe"]["scaling"] != "none"
    if description["target"]["classes"] or "online" in description["notes"] or not is_scaled:
        return []
    pairs = zip(arrays["coding.shift"].tolist(), arrays["coding.scale"].tolist(), strict=True)
    return [(shift - 3 * scale, shift + 3 * scale, 100.0) for shift, scale in pairs]


def _with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    """Return the arrays whose names have this prefix, by the rest of their names."""
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def _read_records(arrays: Arrays, prefix: str, dtype: np.dtype) -> Records:
    names = dtype.names or ()
    records = np.zeros(len(arrays[f"{prefix}.{names[0]}"]), dtype)
    for name in names:
        if name not in _ZERO_IF_ABSENT or f"{prefix}.{name}" in arrays:
            records[name] = arrays[f"{prefix}.{name}"]
    return records


def _read_member(description: dict[str, Any], arrays: Arrays) -> Member:
    config = _converter.structure(description["recipe"], TrainConfig)
    layers = range(len(_with_prefix(arrays, "weights.")))
    network = Network(
        [arrays[f"weights.{k}"] for k in layers],
        [arrays[f"biases.{k}"] for k in layers],
        config.activation,
        config.output,
        config.sigmoid_amplitude,
        config.sigmoid_width,
    )
    return Member(
        network=network,
        ensemble_weight=float(description["share"]),
        config=config,
        inputs=arrays["inputs"],
        history=arrays["history"],
        stop_reason=description["stop_reason"],
        optimizer_state=_with_prefix(arrays, "memory."),
    )


def _list_checks(model: Model) -> Iterator[tuple[str, bool]]:
    """Yield parts of the file, each with whether it fits the others. Kernels check no index."""
    features, units, target = model.encoder.features, model.encoder.input_units, model.target
    columns, lookups = model.schema.columns, model.encoder.lookups
    used = [f.name for f in model.schema.formats if f.kind not in ("identifier", "empty")]
    yield "columns", used == model.schema.names and 0 < len(columns) <= len(features)
    yield "features", _are_indices(features["column"], len(columns))
    yield "units", _are_indices(units["feature"], len(features))
    yield "units", _are_indices(units["kind"], LOGGED + 1)
    ends = np.append(features["lookup_at"], features["lookup_at"] + features["n_levels"])
    yield "lookups", lookups.dtype == float and lookups.ndim == 1
    yield "lookups", _are_indices(ends, len(lookups) + 1)
    n_outputs, n_predicted = len(model.coding.scale), len(target.output_names)
    yield "amounts", _are_indices(np.array([0, *model.coding.amounts]), n_outputs)
    shared_output = n_predicted == 2 and target.positives in ((0,), (1,)) and n_outputs == 1
    yield "target", n_predicted > 0 and (n_outputs == n_predicted or shared_output)
    yield "extents", np.shape(target.extents) in ((0,), (n_outputs, 3))
    yield "coding", model.coding.shift.shape == model.coding.scale.shape == (n_outputs,)
    yield "members", abs(sum(member.ensemble_weight for member in model.members) - 1) < 1e-6
    for member in model.members:
        sizes = member.network.sizes
        yield "weights", (sizes[0], sizes[-1]) == (len(units), n_outputs)
        yield "inputs", _are_indices(member.inputs, len(units))
        yield "history", member.history.shape[1:] == (len(HISTORY_COLUMNS),)


def _are_indices(indices: NDArray[Any], count: int) -> bool:
    return len(indices) > 0 and bool(((indices >= 0) & (indices < count)).all())
