"""What the proof measures, and the files in which it keeps the results."""

import dataclasses
import hashlib
import json
import os
import pathlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

from jax_ascend_ops import _table
from jax_ascend_ops._core import dispatch, modes
from jax_ascend_ops._jax import features
from jax_ascend_ops._testing.references import judge
from jax_ascend_ops._testing.sweeps import checksums, contract, peers, tally

ROOT = pathlib.Path(__file__).resolve().parent.parent
PUBLISHED = ROOT / "docs" / "accuracy"
DTYPES = ("float32", "float16", "bfloat16", "float64")
SAMPLES = 10_000_000
JNP_STRIDE = 257  # jnp is under no contract, and some of its functions would take minutes.
EVERY_INPUT = "every input"
JNP = "jnp"
ACCELERATOR = "/accelerator"

Record = dict[str, Any]


class Key(NamedTuple):
    """One measurement. Its column is a mode, a mode's accelerator kernel on a CPU, or jnp."""

    name: str
    dtype: str
    column: str

    @property
    def mode(self) -> Any:
        return self.column.removesuffix(ACCELERATOR)

    @property
    def sampled(self) -> bool:
        """Whether there are too many inputs to try them all."""
        return self.dtype == "float64" or self.name not in _table.UNARY

    def __str__(self) -> str:
        return " ".join(self)


@dataclasses.dataclass(frozen=True)
class Configuration:
    """A device, a jax version and, on a CPU, any cap on the instruction set."""

    device: str
    jax: str
    max_isa: str | None = None

    @classmethod
    def current(cls) -> "Configuration":
        cap = re.search(r"--xla_cpu_max_isa=(\w+)", os.environ.get("XLA_FLAGS", ""))
        return cls(jax.devices()[0].device_kind, jax.__version__, cap[1] if cap else None)

    @property
    def on_cpu(self) -> bool:
        return self.device == "cpu"

    def path(self, folder: pathlib.Path) -> pathlib.Path:
        words = f"{self.device} jax {self.jax} {self.max_isa or ''}".lower().split()
        return folder / f"{'-'.join(words)}.json"

    def keys(self, name: str, dtype: str) -> Iterator[Key]:
        """The measurements that this configuration makes of an operator."""
        operator = _table.OPERATORS[name]
        columns: list[str] = list(operator.modes_for(dtype))
        if self.on_cpu and dtype == "float32" and not operator.trivial:
            columns += [mode + ACCELERATOR for mode in columns if mode != modes.ROUNDED]
            # Where jax has no `fma`, a GPU runs the very kernel that a CPU without one does.
            if modes.ROUNDED in operator.modes and features.HAS_FMA and not self.max_isa:
                columns.append(modes.ROUNDED + ACCELERATOR)
        # The docs compare with the newest jax only.
        if peers.peer(name) and dtype == "float32" and features.HAS_FMA and not self.max_isa:
            columns.append(JNP)
        return (Key(name, dtype, column) for column in columns)

    def platform(self, key: Key) -> modes.Platform:
        return "cpu" if self.on_cpu and not key.column.endswith(ACCELERATOR) else "accelerator"

    def bound(self, key: Key) -> float:
        return _table.OPERATORS[key.name].bound(key.mode, key.dtype, self.platform(key))

    def candidate(self, key: Key) -> contract.Candidate:
        if key.column == JNP:
            return contract.Candidate(
                jax.jit(peers.peer(key.name)), contract.Allowances(allow_flush=True)
            )
        if key.column.endswith(ACCELERATOR):
            fn = _accelerator_kernel(key.name, key.mode)
        else:
            fn = contract.public_operator(key.name, key.mode)
        rounded = self._is_rounded(key)
        mode = modes.ROUNDED if rounded else key.mode
        return contract.Candidate(fn, contract.allowances_for(key.name, mode, key.dtype), rounded)

    def _is_rounded(self, key: Key) -> bool:
        """Whether this runs a correctly rounded kernel, so that one sweep serves every mode."""
        if key.dtype == "float32" and not _table.OPERATORS[key.name].exact:
            form = key.mode, self.platform(key), np.dtype(np.float32), features.HAS_FMA
            return bool(
                dispatch.method_for(_table.OPERATORS[key.name], *form).arithmetic.fits.operator
            )
        return key.mode == modes.ROUNDED

    def program(self, key: Key) -> str:
        return fingerprint(self.candidate(key), key.dtype, _table.OPERATORS[key.name].arity)

    def breach(self, key: Key, record: Record) -> str | None:
        """How a record breaks today's contract, if it does; jnp is under no contract."""
        if key.column == JNP:
            return None
        worst = float(record["max_ulp"]), float.fromhex(record["worst_input"])
        return contract.breach(*worst, record["asymmetric"], self.bound(key))


def _accelerator_kernel(name: str, mode: modes.Mode) -> Callable[[jax.Array], Any]:
    """For a CPU to run: the public operator, if one of its modes is that kernel."""
    operator, form = _table.OPERATORS[name], (np.dtype(np.float32), features.HAS_FMA)
    wanted = dispatch.method_for(operator, mode, "accelerator", *form)
    for cpu_mode in operator.modes:
        same = dispatch.method_for(operator, cpu_mode, "cpu", *form) == wanted
        if same and wanted.arithmetic.working.like_accelerator:
            return contract.public_operator(name, cpu_mode)
    return jax.jit(contract.kernel_of(name, mode, "accelerator"))


def fingerprint(candidate: contract.Candidate, dtype: str, arity: int = 1) -> str:
    """Identifies a program and its allowances, so that a result is never credited to another."""
    # The operand that is repeated for this fault in XLA is never read, and is left out.
    with jax.enable_x64(dtype == "float64"), mock.patch.object(features, "REVERSES_MAPS", False):
        operands = [jax.ShapeDtypeStruct((1024,), np.dtype(dtype))] * arity
        text = jax.jit(lambda *xs: candidate.fn(*xs)).lower(*operands).as_text()
    symbols: dict[str, int] = {}
    text = re.sub(r"@[\w.]+", lambda name: f"@{symbols.setdefault(name[0], len(symbols))}", text)
    text += f"{dataclasses.astuple(candidate.allowances)}{'summed' * candidate.summed}"
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def stride_for(key: Key, requested: int) -> int:
    """The stride that a sweep takes, which for jnp is at least `JNP_STRIDE`."""
    return max(requested, JNP_STRIDE) if key.column == JNP else requested


def coverage(key: Key, stride: int = 1, samples: int = SAMPLES) -> str:
    """Which inputs were tried; only the default's results are published."""
    if key.sampled:
        return f"{samples} samples"
    stride = stride_for(key, stride)
    return EVERY_INPUT if stride == 1 else f"stride {stride}"


def record(found: tally.Tally, key: Key, program: str, covered: str, cpu: str) -> Record:
    """A result as it is stored. `by_binade` is rounded, and lists only where it changes."""
    result = found.result()
    stored = {"program": program, "coverage": covered, "cpu": cpu} | tally.as_json(result)
    if found.checksum:
        stored["checksum"] = checksums.spelled(found.checksum)
    if found.worst_others:
        stored["worst_others"] = list(map(judge.short_hex, found.worst_others))
    steps, last = {}, None
    finite = {binade: error for binade, error in result.by_binade.items() if binade < 128}
    for binade, error in finite.items():
        if (rounded := round(error, 1)) != last or binade == max(finite):
            steps[str(binade)], last = tally.json_number(rounded), rounded
    del stored["by_binade"]
    return stored | {"by_binade": steps} if key.dtype == "float32" and not key.sampled else stored


def load(path: pathlib.Path) -> tuple[Configuration, dict[Key, Record]]:
    stored = json.loads(path.read_text(encoding="utf-8"))
    records = {Key(*key.split()): value for key, value in stored["results"].items()}
    return Configuration(**stored["configuration"]), records


def load_published() -> dict[Configuration, dict[Key, Record]]:
    """Every published configuration: plain CPUs first, then capped ones, then accelerators."""
    found = map(load, sorted(PUBLISHED.glob("*.json")))
    return dict(sorted(found, key=lambda item: (not item[0].on_cpu, bool(item[0].max_isa))))


def newest(
    published: dict[Configuration, dict[Key, Record]],
) -> tuple[Configuration, dict[Key, Record]]:
    """The plain CPU with the latest jax."""
    plain = (item for item in published.items() if item[0].on_cpu and not item[0].max_isa)
    return max(plain, key=lambda item: [int(n) for n in re.findall(r"\d+", item[0].jax)])


def save(folder: pathlib.Path, configuration: Configuration, records: dict[Key, Record]) -> None:
    """Writes one record a line, and replaces the file only once it is whole."""
    lines = ",\n".join(
        f'"{key}":{json.dumps(records[key], separators=(",", ":"))}' for key in sorted(records)
    )
    header = json.dumps(dataclasses.asdict(configuration))
    folder.mkdir(parents=True, exist_ok=True)
    draft = configuration.path(folder).with_suffix(".draft")
    draft.write_text(f'{{"configuration":{header},"results":{{\n{lines}\n}}}}\n', encoding="utf-8")
    draft.replace(configuration.path(folder))
