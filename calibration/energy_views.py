"""The results of `mute-calibrate energy`, as a person reads them."""

from typing import Any

from coordinator.protocol.host.commandline import print_table


def log(summary: dict[str, Any]) -> None:
    print(
        f"{summary['samples']} samples over {summary['seconds']:.1f} s, "
        f"and {summary['skipped']} lines skipped.\n"
    )
    rails = summary["rails"] | {f"total ({' + '.join(summary['total_of'])})": summary}
    rows = [[name, rail["mean_w"], rail["peak_w"], rail["joules"]] for name, rail in rails.items()]
    print_table(["rail", "mean W", "peak W", "J"], rows)


def measurement(result: dict[str, Any]) -> None:
    label = " These figures are simulated." if result["simulated"] else ""
    print(f"Idle draw is {result['idle_w']:.2f} W, by {result['source']}.{label}\n")
    keys = ("mean_w", "peak_w", "seconds_per_unit", "joules_per_unit")
    rows = [[work, *(cost[key] for key in keys)] for work, cost in result["work"].items()]
    print_table(["work", "mean W", "peak W", "s each", "J each"], rows)
    print("\nSuggested limits:\n\npower:")
    for key, value in result["suggested"].items():
        print(f"  {key}: {value}")
