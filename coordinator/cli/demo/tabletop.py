"""The demo on the tabletop: four nodes, each of whose demonstrators takes its own gate."""

from coordinator.cli.demo.scenario import OWNER, Scenario

TABLETOP = Scenario(
    # Averaged flow heads steer between the nodes' habits, so only a majority's habit shows.
    backbones={"minivla-nano": 60, "pi0-nano": 240},
    others_demonstrations=30,
    nodes="""\
nodes:                  # on simulated boards, which draw 5 W at rest and 15 W at work
  - {name: node-1, power: {source: simulated}}
  - {name: node-2, power: {source: simulated}}
  - {name: node-3, power: {source: simulated}}
  - name: node-4        # 20 J of a window go on idling, which leaves just over 3 s of work
    power: {source: simulated, sample_period: 0.4 s, window: 4 s, energy_per_window: 52 J}
""",
    rounds=16,
    pictured=96,
    habit="always takes the leftmost gate",
    legend=f"The leftmost gate is {OWNER}'s habit.",
)
