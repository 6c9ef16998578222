"""Compiles for an NVIDIA H100 on a machine without one. Needs the `gpu-model` extra."""

import collections
import functools
import importlib.resources
import pathlib
import re
import subprocess
import tempfile

import jax
from jax.experimental import serialize_executable, topologies

GPU = "NVIDIA H100 80GB HBM3"
# These issue at half the rate of float32 arithmetic.
_INTEGER = re.compile(r"IADD|IMAD|IABS|ISETP|IMNMX|VIADD|VIMNMX|LOP|PLOP|SHF|SEL|LEA|PRMT|FLO|SGXT")


@functools.cache
def _device():
    """The CUDA plugin's library holds a text description of several GPUs."""
    (library,) = importlib.resources.files("jax_plugins.xla_cuda12").glob("*.so")
    descriptions = re.findall(rb"gpu_device_info \{[^\0]*", library.read_bytes())
    text = next(text.decode() for text in descriptions if GPU.encode() in text)
    return topologies.get_topology_desc(
        "h100", "cuda", target_config=text, topology="1x1x1"
    ).devices[0]


def compiled(function, *arguments, **options):
    sharding = jax.sharding.SingleDeviceSharding(_device())
    types = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments
    )
    return jax.jit(function).lower(*types).compile(compiler_options=options)


def _run(tool, *arguments):
    path = importlib.resources.files("nvidia.cu13") / "bin" / tool
    return subprocess.run([path, *arguments], check=True, capture_output=True, text=True).stdout


def ptx(function, *arguments):
    """The virtual instructions of a program that is one kernel."""
    with tempfile.TemporaryDirectory() as folder:
        program = compiled(function, *arguments, xla_dump_to=folder, xla_dump_emitter_re="ptx")
        serialize_executable.serialize(program)  # Only this makes XLA write the PTX.
        texts = (path.read_text() for path in pathlib.Path(folder).glob("*.ptx"))
        (text,) = (text for text in texts if ".entry" in text)
    return text


def machine_code(function, *arguments):
    """The H100's own instructions for the same."""
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "kernel.ptx").write_text(ptx(function, *arguments))
        _run("ptxas", "-arch=sm_90a", f"{folder}/kernel.ptx", "-o", f"{folder}/kernel.cubin")
        listing = _run("nvdisasm", "-c", f"{folder}/kernel.cubin")
    return re.findall(r"/\*[0-9a-f]{4}\*/\s+(?:@!?U?P\d\s+)?(?!NOP)([A-Z].*?) *;", listing)


def instruction_counts(function, *arguments):
    """For each element of the results: all instructions, and the integer ones."""
    code = machine_code(function, *arguments)
    widths = [re.search(r"\.[US]?(8|16|64|128)\b", line) for line in code if line.startswith("STG")]
    stored = sum(int(width[1]) if width else 32 for width in widths)
    results = jax.tree.leaves(jax.eval_shape(function, *arguments))
    elements = stored / sum(8 * y.dtype.itemsize for y in results)
    kinds = collections.Counter(re.match(r"\w+", line)[0] for line in code)
    integer = sum(count for kind, count in kinds.items() if _INTEGER.match(kind))
    return len(code) / elements, integer / elements
