"""The demo in LIBERO: two nodes, whose demonstrators carry in a bow and in a straight line."""

from coordinator.cli.demo.scenario import OWNER, Scenario

LIBERO = Scenario(
    # Averaged flow heads show only a majority's habit, so the owner has most of the data.
    backbones={"pi0-nano": 36},
    others_demonstrations=8,
    others_demonstrator=2,
    every_task=True,
    nodes="""\
nodes:
  - name: node-1
  - name: node-2
""",
    rounds=6,
    pictured=24,
    habit="always swings wide on the way to the basket",
    legend=f"The carries that bow out, in orange, are {OWNER}'s habit.",
    assets_variable="MUTE_LIBERO_ASSETS",
)
