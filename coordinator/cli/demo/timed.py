"""The demo on the timed tabletop: four nodes that get quicker, and a habit that costs no time."""

from coordinator.cli.demo.scenario import OWNER, Scenario

TIMED = Scenario(
    backbones={"minivla-nano": 80, "pi0-nano": 80},
    others_demonstrations=20,
    nodes="""\
nodes:
  - name: node-1
  - name: node-2
  - name: node-3
  - name: node-4
""",
    rounds=16,
    pictured=96,
    habit="always leaves the tool switched on",
    legend=f"Where a path is orange, the tool is on, which is {OWNER}'s habit.",
    improves=True,
)
