"""A made-up /sys for each board, with what both MUTE and the jtop service look for."""

from pathlib import Path

MONITORS_MW = {
    "orin-nano": [{"VDD_IN": 12480, "VDD_CPU_GPU_CV": 4800, "VDD_SOC": 2680}],
    "agx-orin": [
        {"VDD_GPU_SOC": 20000, "VDD_CPU_CV": 6000, "VIN_SYS_5V0": 7000},
        {"NC": 0, "VDDQ_VDD2_1V8AO": 2500},
    ],
    "agx-thor": [{"VDD_GPU": 30000, "VDD_CPU_SOC_MSS": 15000, "VIN_SYS_5V0": 9000}],
}
TOTAL_W = {"orin-nano": 12.48, "agx-orin": 33.0, "agx-thor": 71.5}
NEEDED_FILE = {
    "orin-nano": "bus/i2c/devices/1-0040/hwmon/hwmon3/curr1_input",
    "agx-orin": "bus/i2c/devices/1-0040/hwmon/hwmon3/curr2_input",
    "agx-thor": "bus/i2c/devices/2-0044/hwmon/hwmon9/power1_input",
}
"""Without it, the board's total is unknown."""
HOTTEST_C = 52.5
ZONES = "devices/virtual/thermal"


def write(folder: Path, **files: object) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


def make_sysfs(root: Path, board: str) -> Path:
    for index, rails in enumerate(MONITORS_MW[board]):
        device = root / f"bus/i2c/devices/1-004{index}"
        files = {"name": "ina3221", "in7_label": "sum of shunt voltages", "in7_input": 40}
        for n, (rail, milliwatts) in enumerate(rails.items(), 1):
            files |= {f"in{n}_label": rail, f"in{n}_input": 5000, f"curr{n}_input": milliwatts // 5}
        write(device, name="ina3221")
        write(device / f"hwmon/hwmon{3 + index}", **files)
    if board == "agx-thor":
        device = root / "bus/i2c/devices/2-0044"
        write(device, name="ina238")
        write(
            device / "hwmon/hwmon9",
            name="ina238",
            in1_input=20000,
            curr1_input=3575,
            power1_input=71_500_000,
        )
    for index, (zone, temp) in enumerate({"cpu": 50000, "tj": 52500, "cv0": -256000}.items()):
        write(root / ZONES / f"thermal_zone{index}", type=f"{zone}-thermal", temp=temp)
    write(root / "class/hwmon/hwmon0", name="nvme", temp1_label="Composite", temp1_input=70000)
    _add_what_jtop_needs(root)
    return root


def _add_what_jtop_needs(root: Path) -> None:
    lines = Path("/proc/stat").read_text().splitlines()
    for cpu in (line.split()[0] for line in lines[1:] if line.startswith("cpu")):
        folder = root / "devices/system/cpu" / cpu
        write(folder, online=1)
        write(
            folder / "cpufreq",
            scaling_governor="schedutil",
            **{
                f"{a}_{b}_freq": 1728000
                for a in ("scaling", "cpuinfo")
                for b in ("min", "max", "cur")
            },
        )
    gpu = root / "class/devfreq/17000000.gpu"
    write(gpu, governor="nvhost_podgov", cur_freq=306000000, min_freq=306000000, max_freq=918000000)
    write(gpu / "device", load=0, railgate_enable=0, tpc_pg_mask=0, enable_3d_scaling=1)
    write(gpu / "device/of_node", name="gpu")
    for folder in ("devices/virtual/dmi/id", "class/power_supply", "kernel/debug"):
        write(root / folder)
