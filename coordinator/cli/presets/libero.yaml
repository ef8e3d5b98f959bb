# A MUTE testbed in the LIBERO simulator, which takes over 2 GB for each node.
# `mute check --json` shows every key and default.
#
#   mute-node data import FILE.hdf5 --node node-1    (or: data generate)
#   mute up                                          (and in another terminal: mute shell)

name: testbed
seed: 0
state_dir: state        # the ledger, the local nodes' stores and the logs
broker: embedded        # on loopback. For Mosquitto: {host: localhost, port: 1883}
backbone: pi0-nano      # minivla-nano has never seen LIBERO, and does not learn it

world:
  name: libero
  tasks:                # leave this out for the whole suite
    - pick_up_the_alphabet_soup_and_place_it_in_the_basket
    - pick_up_the_tomato_sauce_and_place_it_in_the_basket
  alpha: 0.3            # of the Dirichlet draw: the lower, the more the nodes' tasks differ
  options:
    suite: libero_object  # or libero_spatial, libero_goal, libero_10, libero_90
    assets: null          # a folder of LIBERO's meshes and textures. By default it downloads them
    draft: true           # the coarse pictures that pi0-nano knows. Remove it for other backbones
    max_steps: 200        # of a rollout. A demonstration takes about 110

# A rollout takes over a second on a CPU, so these counts are small and the audit's intervals wide.
training:
  steps: 60
  warmup_rounds: 3      # on demonstrations alone
  rollouts: 20          # a node and round, after that
  prefer_quick: 3       # quicker rollouts count for more. 0 turns that off

deletion:
  watch_rounds: 4       # of normal operation between an erasure and its audit
  sr_rollouts: 24
  fsr_rollouts: 96
  deadline: 24 h        # an open request then gives up, and purges the data

timeouts:
  silence: 60 s         # building a scene can hold up a node's heartbeats

nodes:                  # `mute up` starts those that have no `host`
  - name: node-1
  - name: node-2
  - name: node-3
  - name: node-4
    # board: orin-nano
    # power: {source: jtop, window: 15 min, duty_cycle: 50%, energy_per_window: 3 Wh}
