# A MUTE testbed in the LIBERO simulator, which takes over 2 GB for each node.
# `mute check --json` shows every key and default.
#
#   mute-node data import FILE.hdf5 --node node-1    (or: data generate)
#   mute up                                          (and in another terminal: mute shell)

name: testbed
seed: 0
state_dir: state        # the ledger, the local nodes' stores and the logs
broker: embedded        # on loopback. For Mosquitto: {host: localhost, port: 1883}
backbone: minivla-nano

world:
  name: libero
  tasks:                # leave this out for the whole suite
    - pick_up_the_alphabet_soup_and_place_it_in_the_basket
    - pick_up_the_tomato_sauce_and_place_it_in_the_basket
  alpha: 0.3            # of the Dirichlet draw: the lower, the more the nodes' tasks differ
  options:
    suite: libero_object  # or libero_spatial, libero_goal, libero_10
    action_repeat: 4      # simulator steps for each action of the policy

# A rollout takes seconds on a CPU, so these counts are small and the audit's intervals wide.
training:
  steps: 200
  warmup_rounds: 4      # on demonstrations alone
  rollouts: 2           # a node and round, after that

deletion:
  watch_rounds: 2       # of normal operation between an erasure and its audit
  sr_rollouts: 12
  fsr_rollouts: 12
  recollect_rollouts: 2
  deadline: 24 h        # the data is purged by then, whatever the audit says

timeouts:
  silence: 60 s         # building a scene can hold up a node's heartbeats

nodes:                  # `mute up` starts those that have no `host`
  - name: node-1
  - name: node-2
  - name: node-3
  - name: node-4
    # board: orin-nano
    # power: {source: jtop, window: 15 min, duty_cycle: 50%, energy_per_window: 3 Wh}
