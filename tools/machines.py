"""Names the CPU in the records of the proof and the benchmarks."""

import cpuinfo


def cpu_name() -> str:
    """Its brand, model and widest vectors. A virtual machine's brand often hides the model."""
    info = cpuinfo.get_cpu_info()
    vectors = [name for name in ("avx512f", "avx2", "avx", "sve", "asimd") if name in info["flags"]]
    model = f"family {info['family']} model {info['model']}" if "family" in info else info["arch"]
    return ", ".join([info["brand_raw"], model, *vectors[:1]])
